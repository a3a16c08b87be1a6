// Package checkpoint stores one clone's checkpoints in Quoll's state.
//
// A clone's directory holds:
//
//	clone.json           the Record; a checkpoint counts only once this lists it
//	checkpoints/N.json   each Checkpoint, which is never changed
//	objects/pack/        the git objects that the checkpoints name
//	apply.json           the journal of an apply, while one is under way
//
// The objects come from a guest, so only a jailed git reads them.
package checkpoint

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/store"
)

// Version is the format version of every file in a clone's directory.
const Version = 1

const (
	recordName     = "clone.json"
	checkpointsDir = "checkpoints"
	packsDir       = "objects/pack"
)

// Owner says whose a clone is, and what runs the jails for it.
type Owner struct {
	Home   *store.Home
	Worker boot.Worker
	// Name is that of the VM.
	Name string
}

// Store is a clone's directory, open for one operation. The caller holds the clone's lock until it calls Close.
type Store struct {
	Owner

	// Record may be changed freely. The changes last once Save has been called.
	Record Record
	// Latest is the last checkpoint that Record lists. It is set by LoadLatest and Commit.
	Latest Checkpoint

	ctx  context.Context
	root string

	// These are made when they are first needed, and last until Close.
	scratch       string
	removeScratch func()
	workspace     *workspace.Workspace
}

// Open reads a clone's record. It leaves Latest empty, since recovering an interrupted apply may add a checkpoint.
// ctx bounds every command that the store runs.
func Open(ctx context.Context, owner Owner, place store.Clone) (*Store, error) {
	record, err := loadRecord(place)
	if err != nil {
		return nil, err
	}
	return &Store{Owner: owner, Record: record, ctx: ctx, root: place.Path()}, nil
}

func loadRecord(place store.Clone) (Record, error) {
	return store.Load[Record](place.Path(recordName), Version)
}

// New makes a store with no checkpoints, in a scratch directory. It becomes a clone only with Install.
func New(ctx context.Context, owner Owner, record Record) (*Store, error) {
	record.Version = Version
	s := &Store{Owner: owner, Record: record, ctx: ctx}
	if err := s.makeRoot(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) makeRoot() error {
	root, err := s.scratchDir("new")
	if err != nil {
		return err
	}
	s.root = root
	if err := os.MkdirAll(s.Path(packsDir), 0o700); err != nil {
		return err
	}
	return os.Mkdir(s.Path(checkpointsDir), 0o700)
}

// Copy returns a new store with the same checkpoints, for the VM with another name. Like one from New, it becomes
// a clone only with Install.
func (s *Store) Copy(name string) (*Store, error) {
	owner := s.Owner
	owner.Name = name
	duplicate, err := New(s.ctx, owner, s.Record)
	if err != nil {
		return nil, err
	}
	duplicate.Latest = s.Latest
	duplicate.Record.Checkpoints = slices.Clone(s.Record.Checkpoints)
	for _, dir := range []string{packsDir, checkpointsDir} {
		for _, file := range FilesIn(s.Path(dir), "") {
			// None of these files is ever changed, so both stores can share it.
			if err := os.Link(file, duplicate.Path(dir, filepath.Base(file))); err != nil {
				duplicate.Close()
				return nil, err
			}
		}
	}
	return duplicate, nil
}

// Install moves a store from New or Copy to its place in the state, all at once. Only Close may follow.
func (s *Store) Install() error { return s.Home.Clone(s.Name, s.Record.Share.Key()).Commit(s.root) }

// Close removes the workspace and all other scratch files.
func (s *Store) Close() {
	if s.removeScratch != nil {
		s.removeScratch()
	}
}

// Context returns the context of the operation.
func (s *Store) Context() context.Context { return s.ctx }

// Path returns a path in the clone's directory.
func (s *Store) Path(names ...string) string { return filepath.Join(s.root, filepath.Join(names...)) }

// Save replaces the stored record, atomically.
func (s *Store) Save() error { return store.Save(s.Home, s.Path(recordName), s.Record) }

// OpenRepository opens the user's repository, or its submodule at a path.
func (s *Store) OpenRepository(path string) (*hostrepo.Repository, error) {
	return hostrepo.Open(s.ctx, s.Record.Share.Host, path)
}
