package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/fsd/internal/layer"
	"quoll/schemas/clone"
	"quoll/schemas/job"
)

var anID = strings.Repeat("ab", 20)

func openDir(t testing.TB, dir string) int {
	file, err := os.Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return int(file.Fd())
}

func writeFiles(t testing.TB, dir string, files map[string]string) {
	for name, contents := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o644))
	}
}

// requirePlain fails if anything in a repository's description could be read as an option, a second line or a way out.
func requirePlain(t require.TestingT, r clone.Repository) {
	ids := append([]string{r.Head, r.Index, r.Work}, r.Stashes...)
	for _, ref := range r.Refs {
		require.Regexp(t, `^refs/(heads|tags)/[^ \n\x00]+$`, ref.Name)
		ids = append(ids, ref.ID)
	}
	for _, object := range r.LFS {
		ids = append(ids, object.Name, object.ID)
	}
	require.Regexp(t, `^[0-9a-f]*$`, strings.Join(ids, ""))
	require.True(t, r.Kind == "worktree" || r.Path == "" || filepath.IsLocal(r.Path), r.Path)
}

func TestOnlyPlainManifestsPass(t *testing.T) {
	field := func(t *rapid.T, good string) string {
		return rapid.SampledFrom(append(slices.Repeat([]string{good}, 30), "", "--all", anID+"\n", "../x", "/x", "refs/replace/x", ".git")).Draw(t, "field")
	}
	passed := 0
	rapid.Check(t, func(t *rapid.T) {
		var manifest clone.Manifest
		for _, path := range []string{"", "inner"} {
			manifest.Repositories = append(manifest.Repositories, clone.Repository{
				Path: field(t, path), Branch: field(t, "refs/heads/a"), Head: field(t, anID), Index: field(t, anID), Work: field(t, anID),
				Refs: []clone.Ref{{Name: field(t, "refs/tags/a"), ID: field(t, anID)}}, Stashes: []string{field(t, anID)},
			})
		}
		if checkManifest(manifest) == nil {
			passed++
			for _, r := range manifest.Repositories {
				requirePlain(t, r)
			}
		}
	})
	assert.NotZero(t, passed)

	top := clone.Repository{Index: anID, Work: anID, Stashes: slices.Repeat([]string{anID}, maxNames)}
	assert.NoError(t, checkManifest(clone.Manifest{Repositories: []clone.Repository{top}}))
	top.Stashes = append(top.Stashes, anID)
	assert.ErrorContains(t, checkManifest(clone.Manifest{Repositories: []clone.Repository{top}}), "over 200000 refs")
	assert.ErrorContains(t, checkManifest(clone.Manifest{Repositories: make([]clone.Repository, maxRepositories+1)}), "over 1000 repositories")
}

func FuzzCheckpoint(f *testing.F) {
	seed, err := clone.ManifestCodec.Marshal(clone.Manifest{Repositories: []clone.Repository{
		{Head: anID, Index: anID, Work: anID, Refs: []clone.Ref{{Name: "refs/heads/a", ID: anID}}},
	}})
	require.NoError(f, err)
	f.Add(append(seed, "PACK\x00\x00\x00\x02\x00\x00\x00\x00"+strings.Repeat("s", 20)...))
	dir := f.TempDir()
	folder := openDir(f, dir)
	f.Fuzz(func(t *testing.T, data []byte) {
		var answer bytes.Buffer
		err := receiveCheckpoint(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(data), &answer}, folder)
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			require.Regexp(t, `^\d+\.pack$`, entry.Name())
			require.NoError(t, os.Remove(filepath.Join(dir, entry.Name())))
		}
		if err != nil {
			return
		}
		manifest, err := clone.ManifestCodec.Unmarshal(answer.Bytes())
		require.NoError(t, err)
		for _, r := range manifest.Repositories {
			requirePlain(t, r)
		}
	})
}

func FuzzRefs(f *testing.F) {
	f.Add("ref: refs/heads/a\n", "# pack-refs\n"+anID+" refs/tags/v1\n^"+anID+"\n", anID+"\n", anID+" "+anID+" A <a> 1 +0000\tWIP\n")
	dir := f.TempDir()
	opened, err := layer.Open(openDir(f, dir), "test")
	require.NoError(f, err)
	r := review{host: openDir(f, f.TempDir()), layer: opened}
	f.Fuzz(func(t *testing.T, head, packed, loose, stashes string) {
		writeFiles(t, dir+"/top/.git", map[string]string{"HEAD": head, "packed-refs": packed, "refs/heads/a": loose, "logs/refs/stash": stashes})
		found, err := r.refs(job.GitDir{Path: ".git", Head: "HEAD"})
		require.NoError(t, err)
		requirePlain(t, found)
		if loose == anID+"\n" {
			require.Contains(t, found.Refs, clone.Ref{Name: "refs/heads/a", ID: anID})
		}
	})
}

func TestAClonesChangesAreJudgedAsASharesWouldBe(t *testing.T) {
	host := t.TempDir()
	writeFiles(t, host, map[string]string{"asleep/config": "", "asleep/objects/x": "", "asleep/refs/x": "", "bare/HEAD": "", "bare/objects/x": "", "bare/refs/x": ""})
	protected := []string{".envrc", "src/.VSCode/tasks.json", "tools/hooks/pre-commit", "bare/hooks/post-update", "new/config", "asleep/HEAD"}
	var changes []job.Change
	for _, path := range append([]string{"src/main.go", "config", "src/hooks/use.js", "bare/description", ".idea/allowed"}, protected...) {
		changes = append(changes, job.Change{Path: path, After: job.State{Mode: syscall.S_IFREG}})
	}
	how := job.Judgement{Protect: []string{"/tools/hooks"}, Unprotect: []string{".idea"}, Signs: []string{"new/HEAD", "new/objects", "new/refs", "asleep/HEAD"}}
	var told []string
	require.NoError(t, judge(openDir(t, host), how, changes, func(c job.Change) error {
		told = append(told, c.Path)
		return nil
	}))
	assert.Equal(t, protected, told)
}
