package files

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	goyaml "go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/yaml"

	"flotilla.dev/flotilla/pkg/cli/session"
)

// YAML takes a lone CR for a line's end, but kubectl's splitter of documents does not.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// readText returns a file as UTF-8. It refuses one of which kubectl's decoder would
// silently drop an object, as a placement would then take that object off its clusters.
func readText(ctx context.Context, s *session.Session, path string) (string, error) {
	file, err := open(ctx, s, path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	decoded, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	text := lineEnds.Replace(string(decoded))
	if err != nil || isJSON(text) {
		return text, err
	}
	documents := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for n := 1; ; n++ {
		document, err := documents.Read()
		if err != nil {
			return text, nil // At the end, or at a mistake that the decoder reports.
		}
		if holdsSeveral(document) {
			return "", fmt.Errorf("document %d goes on after its first object: put a line of --- between objects", n)
		}
	}
}

func isURL(path string) bool {
	return strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://")
}

func open(ctx context.Context, s *session.Session, path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(s.Input(ctx)), nil
	} else if !isURL(path) {
		return os.Open(path)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(errors.New("the server answers "+response.Status), response.Body.Close())
	}
	return response.Body, nil
}

func isJSON(text string) bool {
	for values := json.NewDecoder(strings.NewReader(text)); ; {
		if err := values.Decode(&json.RawMessage{}); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

func holdsSeveral(document []byte) bool {
	var object, next goyaml.MapSlice
	values := goyaml.NewDecoder(bytes.NewReader(document))
	if values.Decode(&object) != nil {
		return false
	}
	kinds := 0
	for _, field := range object {
		if field.Key == "kind" {
			kinds++
		}
	}
	return kinds > 1 || !errors.Is(values.Decode(&next), io.EOF)
}
