package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	reviewSeed   = flag.Uint64("review-seed", 1, "chooses the random trees of review mode's property test")
	reviewRounds = flag.Int("review-rounds", 8, "how many sets of changes that test applies")
)

// treeEntry is a file, link or folder, with the hash of a file or the text of a link.
type treeEntry struct {
	kind     byte
	mode     int64
	contents string
}

func treeOf(u *user, archive string) map[string]treeEntry {
	tree := map[string]treeEntry{}
	reader := tar.NewReader(strings.NewReader(archive))
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			delete(tree, ".")
			return tree
		}
		require.NoError(u, err)
		data, err := io.ReadAll(reader)
		require.NoError(u, err)
		entry := treeEntry{header.Typeflag, header.Mode & 0o7777, fmt.Sprintf("%x", sha256.Sum256(data))}
		if header.Typeflag == tar.TypeSymlink {
			entry.mode, entry.contents = 0, header.Linkname
		}
		tree[path.Clean(header.Name)] = entry
	}
}

// asGitHasIt leaves out folders, and all of a mode but whether the owner can run the file.
func asGitHasIt(tree map[string]treeEntry) map[string]treeEntry {
	files := map[string]treeEntry{}
	for name, entry := range tree {
		if entry.kind != tar.TypeDir {
			entry.mode &= 0o100
			files[name] = entry
		}
	}
	return files
}

var oddNames = []string{
	"a", "b", "c", "with space", "tab\tand\nnewline", "quo'te\"", "back\\slash", "\xff\xfe", "é", "esc\033[2J",
	"-dash", "dev", "end ",
}

var oddLines = []string{
	"plain\n", "\n", "crlf\r\n", "lone\r", "\033[31mred\033[m\n", "\xff\xfe\n", "\u202e\n", "no newline",
	"trailing \t\n",
	"diff --git a/x b/x\n", "--- a/x\n", "+++ b/x\n", "@@ -1 +1 @@\n", "\\ No newline at end of file\n", "-- \n",
	"GIT binary patch\n",
}

func randomContents(rng *rand.Rand) []byte {
	var data []byte
	switch kind := rng.IntN(40); {
	case kind == 0:
		return bytes.Repeat([]byte("too large for a text patch\n"), 160_000+rng.IntN(10))
	case kind < 4:
		return nil
	case kind < 7:
		return make([]byte, 1+rng.IntN(300))
	case kind < 14:
		for range rng.IntN(3000) {
			data = append(data, byte(rng.Uint32()))
		}
		return data
	}
	for range rng.IntN(30) {
		data = append(data, oddLines[rng.IntN(len(oddLines))]...)
		if rng.IntN(2) == 0 {
			data = fmt.Appendln(data, rng.IntN(100))
		}
	}
	return data
}

// randomChanges returns a script for a tree. It may copy the files that it has written to kit.
// Some of its commands fail.
func randomChanges(u *user, rng *rand.Rand, tree map[string]treeEntry, kit string, steps int) string {
	known := slices.Sorted(maps.Keys(tree))
	quote := func(name string) string { return "'./" + strings.ReplaceAll(name, "'", `'\''`) + "'" }
	pick := func() string {
		name := oddNames[rng.IntN(len(oddNames))]
		if len(known) > 0 && rng.IntN(4) > 0 {
			old := known[rng.IntN(len(known))]
			if rng.IntN(3) > 0 || strings.Count(old, "/") > 2 {
				return quote(old)
			}
			name = old + "/" + name
		}
		known = append(known, name)
		return quote(name)
	}
	var script strings.Builder
	for step := range steps {
		source := fmt.Sprint(kit, "/", step)
		u.write(source, string(randomContents(rng)))
		// No link leads anywhere, so nothing is written through one.
		forms := []string{
			"cat %[3]s >%[1]s", "cat %[3]s >%[1]s", "cat %[3]s >>%[1]s", "rm -rf %[1]s; cat %[3]s >%[1]s",
			"rm -rf %[1]s",
			"mkdir -p %[1]s", "rm -f %[1]s; mkdir %[1]s; cat %[3]s >%[1]s/inner",
			"rm -rf %[1]s; ln -s /nowhere/%[2]s %[1]s", "mv %[1]s %[2]s",
			"[ ! -d %[1]s ] || chmod " + []string{"700", "555", "1777", "750", "755"}[rng.IntN(5)] + " %[1]s",
			"[ ! -f %[1]s ] || chmod " + []string{"600", "444", "755", "640", "700"}[rng.IntN(5)] + " %[1]s",
			"[ ! -f %[1]s ] || sed -i 2d %[1]s",
		}
		fmt.Fprintf(&script, forms[rng.IntN(len(forms))]+"%.0[3]s\n", pick(), pick(), u.path(source))
	}
	return script.String()
}

func TestRandomChangesInReviewArriveExactly(t *testing.T) {
	u := newUser(t)
	t.Cleanup(func() { u.hostSh(".", "chmod -R u+rwX work patched .local/share/quoll/reviews") })
	rng := rand.New(rand.NewPCG(*reviewSeed, 0))
	hosts := func(dir string) map[string]treeEntry { return treeOf(u, u.hostSh(dir, "tar c .")) }
	u.write("kit/script", randomChanges(u, rng, nil, "kit/base", 80))
	u.hostSh("work", "sh ../kit/script 2>/dev/null || true")
	u.boot("--share", "work:/work:review", "--share", "kit", "-w", "/work")

	changed := 0
	for round := range *reviewRounds {
		before, script := hosts("work"), fmt.Sprint("kit/script-", round)
		u.write(script, randomChanges(u, rng, before, fmt.Sprint("kit/", round), 30))
		guests := treeOf(u, u.sh("sh "+u.path(script)+" 2>/dev/null || true; tar c ."))
		require.Equal(t, before, hosts("work"), "the host is untouched")
		for name, entry := range guests {
			if before[name] != entry {
				changed++
			}
		}

		u.write("patch", u.must("diff", "vm"))
		// A patch cannot remove a folder that holds no file.
		u.hostSh(".", `rm -rf patched
			cp -a work patched
			chmod -R u+w patched
			cd patched
			find . -mindepth 1 -type d -empty -delete
			git apply --allow-empty --whitespace=nowarn ../patch`)
		require.Equal(t, asGitHasIt(guests), asGitHasIt(hosts("patched")), "the patch of round %d", round)

		u.must("apply", "--yes", "vm")
		require.Equal(t, guests, hosts("work"), "the apply of round %d", round)
		require.Equal(t, "[]\n", u.must("diff", "--json", "vm"))
		require.Equal(t, guests, treeOf(u, u.sh("tar c .")), "the guest after round %d", round)
	}
	require.Greater(t, changed, 3**reviewRounds)
	t.Log(changed, "paths were made or changed")
}
