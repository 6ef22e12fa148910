// Package charts embeds Flotilla's Helm charts and renders them as Helm would.
package charts

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	chartutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

//go:embed all:hub-agent all:member-agent
var files embed.FS

// Chart names one of the charts.
type Chart string

// The charts.
const (
	Hub    Chart = "hub-agent"
	Member Chart = "member-agent"
)

// Values override a chart's values.yaml. Nested tables are Values too.
type Values = map[string]any

// Render returns the objects of a release that has the chart's own name.
func (c Chart) Render(ctx context.Context, namespace string, values Values) ([]*unstructured.Unstructured, error) {
	return c.RenderAs(ctx, string(c), namespace, values)
}

// RenderAs is Render for a release of any name.
func (c Chart) RenderAs(ctx context.Context, release, namespace string, values Values) ([]*unstructured.Unstructured, error) {
	manifests, err := c.manifests(ctx, release, namespace, values)
	if err != nil {
		return nil, fmt.Errorf("rendering chart %s: %w", c, err)
	}
	var objects []*unstructured.Unstructured
	for _, name := range slices.Sorted(maps.Keys(manifests)) {
		if path.Ext(name) != ".yaml" {
			continue
		}
		decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests[name]))
		for {
			var object *unstructured.Unstructured
			if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, fmt.Errorf("decoding %s: %w", name, err)
			}
			if object != nil {
				objects = append(objects, object)
			}
		}
	}
	return objects, nil
}

// Load returns the chart for Helm, and the values in the plain types that Helm validates.
func (c Chart) Load(values Values) (*chartv2.Chart, Values, error) {
	var buffered []*archive.BufferedFile
	err := fs.WalkDir(files, string(c), func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := files.ReadFile(name)
		buffered = append(buffered, &archive.BufferedFile{Name: strings.TrimPrefix(name, string(c)+"/"), Data: data})
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	encoded, err := json.Marshal(values)
	if err != nil {
		return nil, nil, err
	}
	if values, err = common.ReadValues(encoded); err != nil {
		return nil, nil, err
	}
	chart, err := loader.LoadFiles(buffered)
	return chart, values, err
}

func (c Chart) manifests(ctx context.Context, name, namespace string, values Values) (map[string]string, error) {
	chart, values, err := c.Load(values)
	if err != nil {
		return nil, err
	}
	release := common.ReleaseOptions{Name: name, Namespace: namespace, Revision: 1, IsInstall: true}
	scope, err := chartutil.ToRenderValues(chart, values, release, nil)
	if err != nil {
		return nil, err
	}
	return engine.Engine{}.RenderWithContext(ctx, chart, scope)
}
