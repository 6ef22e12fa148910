// Command clidoc writes the reference of `kubectl fleet`, from the commands' own help, to the file that it is given.
package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"flotilla.dev/flotilla/pkg/cli"
	"flotilla.dev/flotilla/pkg/cli/session"
)

//go:embed intro.md
var intro string

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: clidoc FILE")
	}
	root := cli.Root(session.New(genericiooptions.NewTestIOStreamsDiscard()))
	commands := leaves(root)

	var page strings.Builder
	page.WriteString("<!-- Written by `make generate` from tools/clidoc and the commands' help. -->\n\n" + intro)
	page.WriteString("\n## Commands\n\n| Command | What it does |\n|---|---|\n")
	for _, cmd := range commands {
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s |\n", title(cmd), strings.ReplaceAll(title(cmd), " ", "-"), cmd.Short)
	}
	page.WriteString("\nAll of them take these flags:\n")
	page.WriteString(flagTable(root.PersistentFlags()))
	for _, cmd := range commands {
		describe(&page, cmd)
	}
	if err := os.WriteFile(os.Args[1], []byte(page.String()), 0o644); err != nil {
		log.Fatal(err)
	}
}

func leaves(parent *cobra.Command) (commands []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.HasSubCommands() {
			commands = append(commands, leaves(cmd)...)
		} else if !cmd.Hidden {
			commands = append(commands, cmd)
		}
	}
	return commands
}

func title(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), cmd.Root().CommandPath()+" ")
}

func describe(page *strings.Builder, cmd *cobra.Command) {
	fmt.Fprintf(page, "\n### %s\n\n`%s`", title(cmd), strings.TrimSuffix(cmd.UseLine(), " [flags]"))
	for _, alias := range cmd.Aliases {
		fmt.Fprintf(page, ", or `%s` for short", alias)
	}
	fmt.Fprintf(page, "\n\n%s\n\n```sh\n%s\n```\n", cmp.Or(cmd.Long, cmd.Short+"."), strings.TrimPrefix(strings.ReplaceAll(cmd.Example, "\n  ", "\n"), "  "))
	page.WriteString(flagTable(cmd.LocalFlags()))
}

func flagTable(flags *pflag.FlagSet) string {
	var rows string
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		name, usage := "`--"+f.Name+"`", strings.ReplaceAll(f.Usage, "|", `\|`)
		if f.Shorthand != "" {
			name = "`-" + f.Shorthand + "`, " + name
		}
		switch f.DefValue {
		case "", "false", "0", "0s", "[]":
		default:
			usage += " (default `" + f.DefValue + "`)"
		}
		rows += "| " + name + " | " + usage + " |\n"
	})
	if rows == "" {
		return ""
	}
	return "\n| Flag | Meaning |\n|---|---|\n" + rows
}
