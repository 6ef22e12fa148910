// Package text writes for people. What comes from a cluster is data: a Printer
// escapes every control character in its arguments, so that none can move the
// cursor, forge a line or retitle a window.
package text

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Style is a colour or weight, as its ANSI code.
type Style string

// The styles, by meaning.
const (
	Plain Style = ""
	Bold  Style = "1"
	Faint Style = "2"
	Bad   Style = "31"
	Good  Style = "32"
	Warn  Style = "33"
	Note  Style = "36"
)

// Styled is text that has a style on a terminal.
type Styled struct {
	Style Style
	Text  string
}

// Of gives text the style.
func (s Style) Of(text string) Styled { return Styled{s, text} }

// Printer writes to one stream.
type Printer struct {
	w io.Writer
	// Terminal is true if a person is watching.
	Terminal bool
	colour   bool
}

// NewPrinter uses colour only on a terminal, and not if NO_COLOR is set.
func NewPrinter(w io.Writer) *Printer {
	file, isFile := w.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &Printer{w: w, Terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

// Printf trusts only its format. Arguments are escaped, line breaks too, and may be Styled.
func (p *Printer) Printf(format string, args ...any) {
	safe := make([]any, len(args))
	for i, arg := range args {
		safe[i] = escaped{p, arg}
	}
	fmt.Fprintf(p.w, format, safe...)
}

type escaped struct {
	p     *Printer
	value any
}

func (e escaped) Format(f fmt.State, verb rune) {
	styled, ok := e.value.(Styled)
	if ok {
		e.value = styled.Text
	}
	fmt.Fprint(f, e.p.paint(styled.Style, Escape(fmt.Sprintf(fmt.FormatString(f, verb), e.value))))
}

func (p *Printer) paint(style Style, text string) string {
	if !p.colour || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Lines writes text of several lines, each after the indent.
func (p *Printer) Lines(indent, text string) {
	for line := range strings.Lines(text) {
		p.Printf("%s%s\n", indent, strings.TrimSuffix(line, "\n"))
	}
}

// Diff is Lines for a unified diff, which it colours.
func (p *Printer) Diff(indent, diff string) {
	styles := map[byte]Style{'+': Good, '-': Bad, '@': Note}
	for line := range strings.Lines(diff) {
		p.Printf("%s%s\n", indent, styles[line[0]].Of(strings.TrimSuffix(line, "\n")))
	}
}

// Clear empties the screen, if there is one.
func (p *Printer) Clear() {
	if p.Terminal {
		fmt.Fprint(p.w, "\x1b[H\x1b[2J")
	}
}

// Unsafe reports whether a terminal might act on a character, or reorder text around it.
func Unsafe(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// Escape spells out unsafe characters as Go does, and replaces what is not UTF-8.
func Escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if Unsafe(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
