package checkpoint

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/schemas/clone"
)

var anID = strings.Repeat("ab", 20)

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
	bad := []string{"", "--all", anID + "\n", "../x", "/x", "refs/replace/x", ".git"}
	field := func(t *rapid.T, good string) string {
		return rapid.SampledFrom(append(slices.Repeat([]string{good}, 30), bad...)).Draw(t, "field")
	}
	passed := 0
	rapid.Check(t, func(t *rapid.T) {
		var manifest clone.Manifest
		for _, path := range []string{"", "inner"} {
			manifest.Repositories = append(manifest.Repositories, clone.Repository{
				Path:    field(t, path),
				Branch:  field(t, "refs/heads/a"),
				Head:    field(t, anID),
				Index:   field(t, anID),
				Work:    field(t, anID),
				Refs:    []clone.Ref{{Name: field(t, "refs/tags/a"), ID: field(t, anID)}},
				Stashes: []string{field(t, anID)},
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
	tooMany := make([]clone.Repository, maxRepositories+1)
	assert.ErrorContains(t, checkManifest(clone.Manifest{Repositories: tooMany}), "over 1000 repositories")
}

func FuzzCheckpoint(f *testing.F) {
	seed, err := clone.ManifestCodec.Marshal(clone.Manifest{Repositories: []clone.Repository{
		{Head: anID, Index: anID, Work: anID, Refs: []clone.Ref{{Name: "refs/heads/a", ID: anID}}},
	}})
	require.NoError(f, err)
	f.Add(append(seed, "PACK\x00\x00\x00\x02\x00\x00\x00\x00"+strings.Repeat("s", 20)...))
	dir := f.TempDir()
	opened, err := os.Open(dir)
	require.NoError(f, err)
	defer opened.Close()
	f.Fuzz(func(t *testing.T, data []byte) {
		var answer bytes.Buffer
		err := Receive(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(data), &answer}, int(opened.Fd()))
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
