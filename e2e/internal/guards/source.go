package guards

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/e2e/internal/mutate"
)

// Source has the files of a checkout that mark a guard.
type Source []markedFile

type markedFile struct {
	path      string // absolute
	text      []byte
	mutations []mutate.Mutation
}

// ReadSource finds every marker in the checkout at root.
func ReadSource(root string) (Source, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	var source Source
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		if filepath.Ext(path) != ".go" {
			return nil
		}
		text, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(text, []byte("//guard:")) {
			return err
		}
		mutations, err := mutate.Find(path, text)
		source = append(source, markedFile{path, text, mutations})
		return err
	})
	return source, err
}

// Mutate returns the files that change when the markers of those names are applied, by their paths.
func (s Source) Mutate(markers []string) (map[string][]byte, error) {
	for _, name := range markers {
		if !slices.Contains(s.markers(), name) {
			return nil, fmt.Errorf("no line of the source is marked //guard:%s", name)
		}
	}
	mutated := map[string][]byte{}
	for _, file := range s {
		chosen := slices.DeleteFunc(slices.Clone(file.mutations), func(m mutate.Mutation) bool {
			return !slices.Contains(markers, m.Name)
		})
		if len(chosen) > 0 {
			mutated[file.path] = mutate.Apply(file.text, chosen)
		}
	}
	return mutated, nil
}

func (s Source) markers() []string {
	var names []string
	for _, file := range s {
		for _, m := range file.mutations {
			names = append(names, m.Name)
		}
	}
	return names
}
