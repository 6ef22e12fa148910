package session

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/pkg/cli/text"
)

type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("use json or yaml")
	}
	*f = format(value)
	return nil
}

// AddOutputFlag gives a command -o, which Print obeys.
func (s *Session) AddOutputFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(&s.output, "output", "o", "Print json or yaml")
	CompleteFlag(cmd, "output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
}

// Output is "json", "yaml", or "" for people.
func (s *Session) Output() string { return string(s.output) }

// Print writes a result as -o asks, or else calls forPeople. With none, the default is YAML.
// Several results make a stream of documents.
func (s *Session) Print(result any, forPeople func()) error {
	if s.output == "" && forPeople != nil {
		forPeople()
		return nil
	}
	var indented, b strings.Builder
	encoder := json.NewEncoder(&indented)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(result); err != nil {
		return err
	}
	// JSON escapes only the ASCII controls.
	for _, r := range indented.String() {
		if r != '\n' && text.Unsafe(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	out := []byte(b.String())
	if s.output != "json" {
		var err error
		if out, err = yaml.JSONToYAML(out); err != nil {
			return err
		}
		if s.printed {
			out = append([]byte("---\n"), out...)
		}
	}
	s.printed = true
	_, err := s.Streams.Out.Write(out)
	return err
}
