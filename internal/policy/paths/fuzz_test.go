package paths

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzGlobs(f *testing.F) {
	f.Add("**/a/*.[ch]", "x/A/b.c")
	f.Add("/.env", ".ENV/x[1]*")
	f.Fuzz(func(t *testing.T, glob, path string) {
		names := strings.Split(path, "/")
		isNoName := func(name string) bool { return name == "" || name == "." || name == ".." }
		if len(glob) > 200 || len(names) > 20 || slices.ContainsFunc(names, isNoName) {
			return
		}
		if globs, err := ParseGlobs(glob); err == nil && globs.Cover(names) {
			require.True(t, globs.Cover(append(names, "inner")), "what covers a folder covers all that is in it")
		}
		last := len(names) - 1
		if globs, err := ParseGlobs(glob); err == nil && globs.Cover(names) && !globs.Cover(names[:last]) {
			require.True(t, globs.MayEndIn(names[last]))
		}
		if isFolded(path) {
			require.Equal(t, Fold(path+"."), path, "the dot is dropped, but only the long way")
		}
		exact, err := ParseGlobs(Quote(path))
		require.NoError(t, err)
		require.True(t, exact.Cover(names), "a path that must be protected can be")
	})
}
