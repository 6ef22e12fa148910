package main

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

//go:embed intro.md
var intro string

type schema = apiextensionsv1.JSONSchemaProps

// reference is a page with a table of fields for each kind.
type reference struct {
	strings.Builder
	kind string
	// listed links to where the fields of a type were first listed.
	listed map[string]string
}

func referenceFor(crds []definition) string {
	// What users write most comes first, and a cluster-scoped kind just before its twin.
	slices.SortFunc(crds, func(a, b definition) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(family(a), family(b)), cmp.Compare(a.Spec.Scope, b.Spec.Scope))
	})
	r := &reference{listed: map[string]string{}}
	r.WriteString("<!-- Written by `make generate` from tools/crdgen and the comments in apis/. -->\n\n" + intro)
	r.WriteString("\n| Kind | Group | Versions | Scope | Short names |\n|---|---|---|---|---|\n")
	for _, crd := range crds {
		var versions []string
		for _, v := range slices.Backward(crd.Spec.Versions) {
			versions = append(versions, v.Name)
		}
		fmt.Fprintf(r, "| %s | `%s` | %s | %s | %s |\n", link(crd.Spec.Names.Kind), crd.Spec.Group, strings.Join(versions, ", "), crd.Spec.Scope, strings.Join(crd.Spec.Names.ShortNames, ", "))
	}
	for _, crd := range crds {
		r.kind = crd.Spec.Names.Kind
		root := *crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Fprintf(r, "\n## %s\n\n%s\n\n| Field | Type | Meaning |\n|---|---|---|\n", r.kind, root.Description)
		r.fields("", root)
	}
	return r.String()
}

func family(crd definition) string { return strings.TrimPrefix(crd.Spec.Names.Kind, "Cluster") }

func rank(crd definition) int {
	return -slices.Index([]string{"ResourceOverride", "MemberCluster", "ResourcePlacement"}, family(crd))
}

func link(kind string) string { return fmt.Sprintf("[%s](#%s)", kind, strings.ToLower(kind)) }

func (r *reference) fields(prefix string, parent schema) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		if prefix == "" && slices.Contains([]string{"apiVersion", "kind", "metadata"}, name) {
			continue
		}
		field := parent.Properties[name]
		kind, inner, step := typeOf(field)
		meaning := slices.Concat([]string{field.Description}, bounds(field))
		if slices.Contains(parent.Required, name) && field.Default == nil {
			kind += ", required"
		}
		shape, _ := json.Marshal(inner.Properties) // they were decoded from JSON
		first, repeated := r.listed[string(shape)]
		if repeated {
			meaning = append(meaning, "Its fields are those of "+first+".")
		}
		fmt.Fprintf(r, "| `%s` | %s | %s |\n", prefix+name, kind, cell(meaning))
		if !repeated && len(inner.Properties) > 0 {
			r.listed[string(shape)] = fmt.Sprintf("`%s` in %s", prefix+name+step, link(r.kind))
			r.fields(prefix+name+step+".", inner)
		}
	}
}

// typeOf looks through lists and maps, and returns the step of a path that leads into them.
func typeOf(s schema) (name string, inner schema, step string) {
	switch {
	case s.Items != nil:
		name, inner, step = typeOf(*s.Items.Schema)
		return "list of " + name, inner, "[]" + step
	case s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil:
		name, inner, step = typeOf(*s.AdditionalProperties.Schema)
		return "map of " + name, inner, ".*" + step
	case s.Properties["lastTransitionTime"].Type != "":
		return "Condition", schema{}, ""
	case s.Properties["matchLabels"].Type != "":
		return "LabelSelector", schema{}, ""
	case s.XIntOrString:
		return "integer or string", s, ""
	case s.Format == "date-time":
		return "time", s, ""
	}
	return cmp.Or(s.Type, "any"), s, ""
}

func bounds(s schema) (sentences []string) {
	say := func(format string, value any) { sentences = append(sentences, fmt.Sprintf(format, value)) }
	literal := func(value apiextensionsv1.JSON) string { return "`" + strings.Trim(string(value.Raw), `"`) + "`" }
	var values []string
	for _, value := range s.Enum {
		values = append(values, literal(value))
	}
	if values != nil {
		say("One of %s.", strings.Join(values, ", "))
	}
	if s.Default != nil {
		say("Default: %s.", literal(*s.Default))
	}
	if s.Minimum != nil && *s.Minimum > math.MinInt32 {
		say("At least %.0f.", *s.Minimum)
	}
	if s.Maximum != nil && *s.Maximum < math.MaxInt32 {
		say("At most %.0f.", *s.Maximum)
	}
	if most := cmp.Or(s.MaxItems, s.MaxProperties); most != nil {
		say("Entries: at most %d.", *most)
	}
	if s.MaxLength != nil {
		say("At most %d characters.", *s.MaxLength)
	}
	return sentences
}

var escapeCell = strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`)

func cell(sentences []string) string {
	return escapeCell.Replace(strings.Join(strings.Fields(strings.Join(sentences, " ")), " "))
}
