package text

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Table aligns rows. A column that is empty in every row is left out.
type Table struct {
	Indent string
	header []string
	rows   [][]Styled
}

// NewTable starts a table, which need not have a header.
func NewTable(header ...string) *Table { return &Table{header: header} }

// Row adds a row. A cell is Styled, or anything that fmt prints.
func (t *Table) Row(cells ...any) {
	row := make([]Styled, len(cells))
	for i, cell := range cells {
		styled, ok := cell.(Styled)
		if !ok {
			styled.Text = fmt.Sprint(cell)
		}
		row[i] = styled.Style.Of(Escape(styled.Text))
	}
	t.rows = append(t.rows, row)
}

// Rows adds a row whose last cell has any number of lines.
func (t *Table) Rows(cells []any, lines []string) {
	if len(lines) == 0 {
		t.Row(cells...)
	}
	for _, line := range lines {
		t.Row(append(cells, line)...)
		cells = slices.Repeat([]any{""}, len(cells))
	}
}

// Table writes a table, unless it has no rows.
func (p *Printer) Table(t *Table) {
	if len(t.rows) == 0 {
		return
	}
	widths := map[int]int{}
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell.Text))
		}
	}
	rows := t.rows
	if len(t.header) > 0 {
		header := make([]Styled, len(t.header))
		for i, title := range t.header {
			if header[i] = Bold.Of(title); widths[i] > 0 {
				widths[i] = max(widths[i], len(title))
			}
		}
		rows = append([][]Styled{header}, rows...)
	}
	var b strings.Builder
	for _, row := range rows {
		line := t.Indent
		for i, cell := range row {
			if widths[i] > 0 {
				line += p.paint(cell.Style, cell.Text) + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell.Text)+2)
			}
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	fmt.Fprint(p.w, b.String())
}
