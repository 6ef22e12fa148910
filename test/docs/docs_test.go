// Package docs holds the manual to the code.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var repository = os.DirFS("../..")

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// glob fails unless something matches, so that a move of files cannot empty a test.
func glob(t *testing.T, patterns ...string) (names []string) {
	t.Helper()
	for _, pattern := range patterns {
		matches, err := fs.Glob(repository, pattern)
		if len(matches) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		names = append(names, matches...)
	}
	return names
}

func TestTroubleshootingHasEveryReason(t *testing.T) {
	page, constant := read(t, "docs/troubleshooting.md"), regexp.MustCompile(`\b[Rr]eason[A-Z]\w* += "(\w+)"`)
	found := 0
	for _, file := range glob(t, "apis/*/*.go", "pkg/*/*.go", "pkg/*/*/*.go") {
		for _, reason := range constant.FindAllStringSubmatch(read(t, file), -1) {
			if found++; !strings.Contains(page, "`"+reason[1]+"`") {
				t.Errorf("docs/troubleshooting.md lacks `%s`, of %s", reason[1], file)
			}
		}
	}
	if found == 0 {
		t.Error("no reason was found in the code")
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, "README.md")
	for _, page := range glob(t, "docs/*.md") {
		if !strings.Contains(readme, "("+page+")") {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([\w./-]*)(#[\w-]+)?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	hasHeading := func(page, anchor string) bool {
		for _, h := range heading.FindAllStringSubmatch(read(t, page), -1) {
			if "#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor {
				return true
			}
		}
		return false
	}
	for _, page := range glob(t, "*.md", "docs/*.md") {
		for _, l := range link.FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if l[1] != "" {
				target = path.Join(path.Dir(page), l[1])
			}
			if _, err := fs.Stat(repository, target); err != nil || l[2] != "" && !hasHeading(target, l[2]) {
				t.Errorf("%s links to %s%s, which is not there", page, l[1], l[2])
			}
		}
	}
}
