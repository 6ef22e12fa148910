package properties

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
)

// ConfigMapName is the ConfigMap, in the agent's namespace, that holds an admin's own properties.
const ConfigMapName = "flotilla-properties"

var builtIn = []string{cluster.NodeCountProperty, cluster.VersionProperty}

// propertyName reads a ConfigMap key, which cannot hold a slash. An underscore
// stands for it after a domain: example.com_tier is example.com/tier.
func propertyName(key string) string {
	if domain, name, found := strings.Cut(key, "_"); found && strings.Contains(domain, ".") {
		return domain + "/" + name
	}
	return key
}

// customProperties returns the good entries of the ConfigMap, and what is wrong with the others.
func customProperties(data map[string]string) (properties map[string]delivery.PropertyValue, problems []string) {
	properties = map[string]delivery.PropertyValue{}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		name, value := propertyName(key), strings.TrimSpace(data[key])
		var problem string
		switch {
		case len(validation.IsQualifiedName(name)) > 0:
			problem = "write a name as tier, or as example.com_tier for example.com/tier"
		case slices.Contains(builtIn, name), strings.HasPrefix(name, cluster.ResourcePropertyPrefix):
			problem = "that property is built in"
		case value == "" || len(value) > delivery.MaxPropertyLength:
			problem = fmt.Sprintf("a value must have 1 to %d bytes", delivery.MaxPropertyLength)
		case len(properties)+len(builtIn) >= delivery.MaxProperties:
			problem = fmt.Sprintf("only %d entries fit", delivery.MaxProperties-len(builtIn))
		default:
			properties[name] = delivery.PropertyValue(value)
			continue
		}
		problems = append(problems, fmt.Sprintf("Key %q of ConfigMap %s is ignored: %s.", key, ConfigMapName, problem))
	}
	return properties, problems
}
