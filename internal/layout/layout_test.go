// Package layout has no code. Its tests hold the repository to the layout that docs/developing.md describes.
package layout

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// maxPackageLines leaves a little room over 2,000 lines, which is about what one can read in a sitting.
const maxPackageLines = 2200

var repository = os.DirFS("../..")

// filesUnder leaves out hidden directories, such as .build.
func filesUnder(t *testing.T, dir string) []string {
	var files []string
	err := fs.WalkDir(repository, dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			files = append(files, name)
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		}
		return nil
	})
	require.NoError(t, err)
	require.NotEmpty(t, files)
	return files
}

func isGenerated(name string) bool { return strings.HasSuffix(name, ".capnp.go") }

func TestNoPackageIsTooLargeToRead(t *testing.T) {
	lines := map[string]int{}
	for _, name := range filesUnder(t, ".") {
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || isGenerated(name) {
			continue
		}
		source, err := fs.ReadFile(repository, name)
		require.NoError(t, err)
		lines[path.Dir(name)] += strings.Count(string(source), "\n")
	}
	require.Contains(t, lines, "cli/internal/vm")
	for dir, count := range lines {
		assert.LessOrEqual(t, count, maxPackageLines, "split %s by its jobs", dir)
	}
}

func TestSchemasHoldsOnlySchemasAndTheirCode(t *testing.T) {
	for _, name := range filesUnder(t, "schemas") {
		assert.True(t, path.Ext(name) == ".capnp" || isGenerated(name), name)
	}
}

func TestPoliciesHoldsOnlyData(t *testing.T) {
	for _, name := range filesUnder(t, "policies") {
		isData := path.Ext(name) == ".toml" || path.Ext(name) == ".sb"
		assert.True(t, isData || name == "policies/policies.go", name)
	}
}
