package checkpoint

import (
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
)

// Scratch returns a private directory that lasts until Close.
func (s *Store) Scratch() (string, error) {
	if s.scratch != "" {
		return s.scratch, nil
	}
	dir, remove, err := s.Home.Scratch()
	if err != nil {
		return "", err
	}
	s.scratch = dir
	s.removeScratch = remove
	return dir, nil
}

func (s *Store) scratchDir(name string) (string, error) {
	scratch, err := s.Scratch()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(scratch, name)
	return dir, os.MkdirAll(dir, 0o700)
}

// ScratchFile creates a file that lasts until Close. Its name starts with prefix.
func (s *Store) ScratchFile(prefix string) (*os.File, error) {
	scratch, err := s.Scratch()
	if err != nil {
		return nil, err
	}
	return os.CreateTemp(scratch, prefix)
}

// ScratchCheckout lets the user's git work without changing the user's repository. The checkout writes its objects
// to a scratch directory, and index is a path for a temporary index. Every call returns the same two places.
func (s *Store) ScratchCheckout(repo *hostrepo.Repository) (checkout git.Checkout, index string, err error) {
	packs, err := s.scratchDir("host/pack")
	if err != nil {
		return git.Checkout{}, "", err
	}
	return repo.WritingTo(filepath.Dir(packs)), filepath.Join(s.scratch, "index"), nil
}

// Workspace returns the operation's workspace, whose jailed git can read the checkpoints' objects.
func (s *Store) Workspace() (*workspace.Workspace, error) {
	if s.workspace == nil {
		dir, err := s.scratchDir("workspace")
		if err != nil {
			return nil, err
		}
		s.workspace, err = workspace.New(s.ctx, s.Worker, workspace.Options{
			Dir:     dir,
			Objects: s.Path("objects"),
			Project: s.Record.Share.Host,
			Format:  s.Record.Format,
		})
		if err != nil {
			return nil, err
		}
	}
	// A snapshot of the user's repository may have found more shallow commits since the last call.
	return s.workspace, s.workspace.SetShallow(s.Record.Shallow)
}

// FilesIn returns the paths of the regular files in a directory whose names have a suffix, sorted by name.
func FilesIn(dir, suffix string) []string {
	entries, _ := os.ReadDir(dir) // A directory that cannot be read has no files for us.
	var files []string
	for _, entry := range entries {
		if entry.Type().IsRegular() && strings.HasSuffix(entry.Name(), suffix) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files
}
