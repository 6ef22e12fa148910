package render

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	nameVariable        = "${MEMBER-CLUSTER-NAME}"
	labelVariablePrefix = "${MEMBER-CLUSTER-LABEL-KEY-"
)

// member is all that a rendering may know of a cluster.
type member struct {
	name   string
	labels map[string]string
}

// expand replaces the variables in one string: the name first, so that a label's key may hold it.
func (c member) expand(text string) (string, error) {
	text = strings.ReplaceAll(text, nameVariable, c.name)
	var expanded strings.Builder
	for {
		before, rest, found := strings.Cut(text, labelVariablePrefix)
		expanded.WriteString(before)
		if !found {
			return expanded.String(), nil
		}
		key, after, closed := strings.Cut(rest, "}")
		value, labelled := c.labels[key]
		switch {
		case closed && labelled:
			expanded.WriteString(value)
			text = after
		case closed && len(validation.IsQualifiedName(key)) == 0:
			return "", fmt.Errorf("the cluster has no label %q", key)
		default:
			// What was taken for a key is just a piece of the value, which may be secret.
			return "", errors.New(labelVariablePrefix + " must be followed by a label's key and }")
		}
	}
}

// expandAll copies a decoded value, with the variables replaced in its strings and keys.
func (c member) expandAll(value any) (any, error) {
	var err error
	switch value := value.(type) {
	case string:
		return c.expand(value)
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			if list[i], err = c.expandAll(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	case map[string]any:
		fields := make(map[string]any, len(value))
		// Sorted, as two keys may become one, and the first error must always be the same.
		for _, key := range slices.Sorted(maps.Keys(value)) {
			name, err := c.expand(key)
			if err != nil {
				return nil, err
			}
			if fields[name], err = c.expandAll(value[key]); err != nil {
				return nil, err
			}
		}
		return fields, nil
	}
	return value, nil
}

// templatesIn lists the strings and keys of a decoded value that hold variables.
func templatesIn(value any) []string {
	var found []string
	switch value := value.(type) {
	case string:
		if strings.Contains(value, nameVariable) || strings.Contains(value, labelVariablePrefix) {
			found = append(found, value)
		}
	case []any:
		for _, item := range value {
			found = append(found, templatesIn(item)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			found = append(found, templatesIn([]any{key, value[key]})...)
		}
	}
	return found
}
