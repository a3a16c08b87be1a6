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
	"quoll/schemas/job"
)

// A Repository is one of the user's in whose git directory the guest has written.
// Those files are never applied. The commits that they hold come home as a clone's do.
type Repository struct {
	// Top is its working tree on the host.
	Top     string
	Changes []Change

	share  int
	gitDir job.GitDir
	refs   wire.Repository
}

// HasRefs reports whether the guest has moved its HEAD or written a ref.
func (r *Repository) HasRefs() bool { return !reflect.ValueOf(r.refs).IsZero() }

// setAside takes the files of the user's repositories out of a share's changes.
// A bare repository has no branch to apply commits to, so its files are changes like any other.
func (r *Review) setAside(ctx context.Context, share int, changes []Change) (files []Change, _ error) {
	var folders []string
	for _, number := range r.reviewed() {
		folders = append(folders, r.Shares[number].Host)
	}
	byGitDir := map[string]*Repository{"": nil}
	for _, change := range changes {
		repository, known := byGitDir[change.GitDir]
		if !known {
			if top, head, found := clone.CheckoutOf(ctx, filepath.Join(r.Shares[share].Host, change.GitDir), folders); found && filepath.IsLocal(change.GitDir) {
				repository = &Repository{Top: top, share: share, gitDir: job.GitDir{Path: change.GitDir, Head: head}}
				var err error
				if repository.refs, err = r.readRefs(ctx, repository); err != nil {
					return nil, err
				}
				r.Repositories = append(r.Repositories, repository)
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

func (r *Review) readRefs(ctx context.Context, repository *Repository) (refs wire.Repository, _ error) {
	err := r.withJob(ctx, repository.share, func(conn *net.UnixConn) (err error) {
		messages := link.NewWire(conn, jobwire.MaxMessage)
		if err := job.RequestCodec.Send(messages, job.Request{Which: job.RequestMsg_Which_refs, Refs: &repository.gitDir}); err != nil {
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
		if name, inside := config.Within(repository.Top, filepath.Join(r.Shares[change.Share].Host, change.Path)); inside {
			found[name] = change
		}
	}
	return found
}

// PrefixOf returns what starts the names of a repository's files when they are shown.
func (r *Review) PrefixOf(repository *Repository) string {
	for _, number := range r.reviewed() {
		if rest, inside := config.Within(r.Shares[number].Host, repository.Top); inside && len(r.reviewed()) > 1 {
			return path.Join(r.Shares[number].Guest[1:], rest)
		} else if inside && rest != "." {
			return rest
		}
	}
	return ""
}

// TakeCommits checks a repository's commits and puts them on its branch. It returns where they are kept,
// and those of the changes that conflict as files but are delivered by merging the commits.
func (r *Review) TakeCommits(ctx context.Context, repository *Repository, changes []Change) (_ store.Clone, merged []Change, _ error) {
	host := clone.Host{Home: r.home, Worker: r.worker}
	place, err := host.CreateForReview(ctx, r.Review, repository.Top)
	if err != nil {
		return place, nil, err
	}
	layer, err := filepath.EvalSymlinks(r.Layer(repository.share))
	if err != nil {
		return place, nil, err
	}
	inside, conflicting := r.PathsIn(repository, changes), map[string]string{}
	for name, change := range inside {
		if change.Problem != "" {
			conflicting[name] = change.After.Hash
		}
	}
	err = host.With(ctx, place, func(c *clone.Clone) error {
		names, err := c.TakeFromReview(repository.refs, filepath.Join(layer, "top", repository.gitDir.Path, "objects"), conflicting)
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

// Forget drops the files that have come home as commits, and each git directory's own unless the guest has committed since.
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
	c.Path, c.Problem, c.RunByHost = file.Path, file.Conflict, file.RunByHost
	c.Unshown = file.Binary && file.New.IsFile()
	c.Before.Mode, c.After.Mode = modeOf(file.Old.Mode), modeOf(file.New.Mode)
	if file.OldPath != "" {
		c.OldName = path.Join(prefix, file.OldPath)
	}
	return c
}

// modeOf reads one of git's modes, which has the bits that a file's has. No mode is zero.
func modeOf(mode string) uint32 {
	bits, _ := strconv.ParseUint(mode, 8, 32)
	return uint32(bits)
}
