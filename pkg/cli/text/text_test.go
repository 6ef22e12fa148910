package text

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	_ "flotilla.dev/flotilla/test/seeded"
)

func TestTable(t *testing.T) {
	table := NewTable("NAME", "UNUSED", "STATE", "CAUSE")
	table.Row("é\n", "", Bad.Of("Failed"), "why")
	table.Row("longer", "", Good.Of("OK"))
	for colour, want := range map[bool]string{
		false: "NAME    STATE   CAUSE\né\\n     Failed  why\nlonger  OK\n",
		true:  "\x1b[1mNAME\x1b[0m    \x1b[1mSTATE\x1b[0m   \x1b[1mCAUSE\x1b[0m\né\\n     \x1b[31mFailed\x1b[0m  why\nlonger  \x1b[32mOK\x1b[0m\n",
	} {
		var got strings.Builder
		(&Printer{w: &got, colour: colour}).Table(table)
		if diff := cmp.Diff(want, got.String()); diff != "" {
			t.Errorf("with colour %t (-want +got):\n%s", colour, diff)
		}
	}
}

func TestArgumentsStayText(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "\x1b[2J", "\r", "\n", "\u009b", "\x9b", "\u202e", "\a", "%s", "\x7f"})
	rapid.Check(t, func(t *rapid.T) {
		data := strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		var got strings.Builder
		p, table := NewPrinter(&got), NewTable()
		p.Printf("%s %v %s", data, errors.New(data), Bad.Of(data))
		table.Row(data)
		p.Table(table)
		if line := strings.TrimSuffix(got.String(), "\n"); strings.ContainsFunc(line, Unsafe) || strings.ToValidUTF8(line, "") != line {
			t.Errorf("printed %q", line)
		}
	})
}

func TestBarIsFullOrEmptyOnlyWhenTrue(t *testing.T) {
	for counts, want := range map[[2]int]int{{0, 0}: 0, {0, 1000}: 0, {1, 1000}: 1, {999, 1000}: 9, {3, 3}: 10} {
		if got := strings.Count(Bar(counts[0], counts[1]).Text, "█"); got != want {
			t.Errorf("Bar(%v) has %d filled, want %d", counts, got, want)
		}
	}
}
