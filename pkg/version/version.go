// Package version names this build.
package version

import (
	"flag"
	"fmt"
	"os"
)

// Releases set these with the linker's -X flag.
var (
	Version = "dev"
	Commit  = "unknown"
)

// String gives the version and the commit.
func String() string { return Version + " (" + Commit + ")" }

// AddFlag gives a program --version.
func AddFlag() {
	flag.BoolFunc("version", "Print the version, and exit.", func(string) error {
		fmt.Println(String())
		os.Exit(0)
		return nil
	})
}
