package review

import (
	"context"
	"net"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	wire "quoll/schemas/clone"
	"quoll/schemas/fsdjob"
)

// Repository is one of the user's repositories in whose git directory the guest has written.
// Those files are never applied. The commits that they hold come home as a clone's do.
type Repository struct {
	// Top is its working tree on the host.
	Top string
	// Changes are those inside its git directory.
	Changes []Change

	share  int
	gitDir fsdjob.GitDir
	refs   wire.Repository
}

// HasRefs reports whether the guest has moved its HEAD or written a ref.
func (r *Repository) HasRefs() bool { return !reflect.ValueOf(r.refs).IsZero() }

// separateRepositories moves the changes in the user's git directories to Repositories, and returns the rest.
func (r *Review) separateRepositories(ctx context.Context, share int, changes []Change) ([]Change, error) {
	var files []Change
	byGitDir := map[string]*Repository{"": nil}
	for _, change := range changes {
		repository, known := byGitDir[change.GitDir]
		if !known {
			var err error
			repository, err = r.addRepository(ctx, share, change.GitDir)
			if err != nil {
				return nil, err
			}
			byGitDir[change.GitDir] = repository
		}
		if repository == nil {
			files = append(files, change)
		} else {
			repository.Changes = append(repository.Changes, change)
		}
	}
	return files, nil
}

// addRepository adds the repository whose git directory is at a path in a share. It returns nil for a bare one, which
// has no branch to apply commits to, so that its files are changes like any other.
func (r *Review) addRepository(ctx context.Context, share int, gitDir string) (*Repository, error) {
	var candidates []string
	for _, i := range r.inUse {
		candidates = append(candidates, r.Shares[i].Host)
	}
	top, head, found := clone.FindWorkingTree(ctx, filepath.Join(r.Shares[share].Host, gitDir), candidates)
	if !found || !filepath.IsLocal(gitDir) {
		return nil, nil
	}
	repository := &Repository{Top: top, share: share, gitDir: fsdjob.GitDir{Path: gitDir, Head: head}}
	refs, err := r.readRefs(ctx, repository)
	if err != nil {
		return nil, err
	}
	repository.refs = refs
	r.Repositories = append(r.Repositories, repository)
	return repository, nil
}

// readRefs has the job read the HEAD and the refs that the guest has written in a repository.
func (r *Review) readRefs(ctx context.Context, repository *Repository) (wire.Repository, error) {
	var refs wire.Repository
	err := r.runJob(ctx, repository.share, nil, func(conn *net.UnixConn) error {
		messages := link.NewWire(conn, jobwire.MaxMessage)
		request := fsdjob.Request{Which: fsdjob.RequestMsg_Which_refs, Refs: &repository.gitDir}
		err := fsdjob.RequestCodec.Send(messages, request)
		if err != nil {
			return err
		}
		refs, err = wire.RepositoryCodec.Receive(messages)
		return ignoreEOF(err)
	})
	return refs, err
}

// PathsIn returns the changes that are in a repository's working tree, by their paths there.
func (r *Review) PathsIn(repository *Repository, changes []Change) map[string]Change {
	found := map[string]Change{}
	for _, change := range changes {
		onHost := filepath.Join(r.Shares[change.Share].Host, change.Path)
		if name, inside := config.Within(repository.Top, onHost); inside {
			found[name] = change
		}
	}
	return found
}

// PrefixOf returns what starts the names of a repository's files when they are shown.
func (r *Review) PrefixOf(repository *Repository) string {
	for _, share := range r.inUse {
		rest, inside := config.Within(r.Shares[share].Host, repository.Top)
		if prefix := r.shownName(share, rest); inside && prefix != "." {
			return prefix
		}
	}
	return ""
}

// TakeCommits checks a repository's commits and puts them on its branch. It returns where they are kept,
// and those of the changes that conflict as files but are delivered by merging the commits.
func (r *Review) TakeCommits(
	ctx context.Context, repository *Repository, changes []Change,
) (place store.Clone, merged []Change, err error) {
	host := clone.Host{Home: r.home, Worker: r.worker}
	place, err = host.CreateForReview(ctx, r.Review, repository.Top)
	if err != nil {
		return place, nil, err
	}
	layer, err := filepath.EvalSymlinks(r.Layer(repository.share))
	if err != nil {
		return place, nil, err
	}
	objects := filepath.Join(layer, "top", repository.gitDir.Path, "objects")
	inside := r.PathsIn(repository, changes)
	conflicting := map[string]string{}
	for name, change := range inside {
		if change.Problem != "" {
			conflicting[name] = change.After.Hash
		}
	}
	err = host.With(ctx, place, func(c *clone.Clone) error {
		names, err := c.TakeFromReview(repository.refs, objects, conflicting)
		if err != nil {
			return err
		}
		for _, name := range names {
			merged = append(merged, inside[name])
		}
		return c.Publish()
	})
	return place, merged, err
}

// Forget discards the files that have come home as commits. It also discards the changes in each git directory,
// unless the guest has committed there since they were listed.
func (r *Review) Forget(ctx context.Context, merged []Change) error {
	dropped := slices.Clone(merged)
	for _, repository := range r.Repositories {
		now, err := r.readRefs(ctx, repository)
		if err != nil {
			return err
		}
		if reflect.DeepEqual(now, repository.refs) {
			dropped = append(dropped, repository.Changes...)
		}
	}
	_, err := r.Discard(ctx, dropped) // A directory in which the guest has written since stays.
	return err
}

// FromClone describes one of a clone's files as a review does its own, with no patch.
func FromClone(file clone.File, prefix string) Change {
	c := Change{Name: path.Join(prefix, file.Path)}
	c.Path = file.Path
	c.Problem = file.Conflict
	c.RunByHost = file.RunByHost
	c.Unshown = file.Binary && file.New.IsFile()
	c.Before.Mode = modeOf(file.Old.Mode)
	c.After.Mode = modeOf(file.New.Mode)
	if file.OldPath != "" {
		c.OldName = path.Join(prefix, file.OldPath)
	}
	return c
}

// modeOf parses one of git's modes, which has the same bits as a file's.
func modeOf(mode string) uint32 {
	bits, _ := strconv.ParseUint(mode, 8, 32) // A path that does not exist has an empty mode, which gives zero.
	return uint32(bits)
}
