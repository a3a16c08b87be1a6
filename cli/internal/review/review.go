// Package review lists, applies and discards the changes of shares in review mode. A jailed one-shot fsd
// reads them, merges them and stages the new files, and what it says of them may be a guest's words.
package review

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/job"
)

// A Review is open, and no other command can use it until it is closed.
type Review struct {
	store.Review
	home   *store.Home
	worker boot.Worker
	turn   *os.File

	// under has the shares that are selected, and for each the paths, or none for all of it.
	under map[int][]string

	// Repositories are those that the last List found changes in.
	Repositories []*Repository
}

// A Change is to one path of one share.
type Change struct {
	job.Change
	Share int

	// Name is the path, which starts with the share's place in the guest if several are in review.
	Name string
	// OldName is set for a file that a clone has renamed.
	OldName string
}

// Open selects every change, after ending any apply that was cut off.
func Open(home *store.Home, worker boot.Worker, stored store.Review) (*Review, error) {
	turn, err := stored.AwaitTurn()
	if err != nil {
		return nil, err
	}
	r := &Review{Review: stored, home: home, worker: worker, turn: turn}
	r.SelectAll()
	if err := r.resumeApply(); err != nil {
		r.Close()
		return nil, fmt.Errorf("an apply of %s was cut off: %w", r.Name, err)
	}
	return r, nil
}

// Close lets other commands in.
func (r *Review) Close() { _ = r.turn.Close() }

func (r *Review) reviewed() (numbers []int) {
	for i, share := range r.Shares {
		if share.Mode == config.Review {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

// SelectAll undoes Select.
func (r *Review) SelectAll() {
	r.under = map[int][]string{}
	for _, i := range r.reviewed() {
		r.under[i] = nil
	}
}

// Select narrows the review to some paths, if any are given. Each is as the host or the guest
// would name it, or as it is shown. The caller's folder counts only if it is in a share.
func (r *Review) Select(typed []string, here string) error {
	if len(typed) > 0 {
		r.under = map[int][]string{}
	}
	var whole []int
	for _, text := range typed {
		share, rest, err := r.locate(text, here)
		if err != nil {
			return err
		} else if r.under[share] = append(r.under[share], rest); rest == "." {
			whole = append(whole, share)
		}
	}
	for _, share := range whole {
		r.under[share] = nil
	}
	return nil
}

func (r *Review) locate(text, here string) (share int, rest string, _ error) {
	candidates := []string{filepath.Join("/", text)}
	if numbers := r.reviewed(); !filepath.IsAbs(text) && len(numbers) == 1 {
		candidates = []string{filepath.Join(here, text), filepath.Join(r.Shares[numbers[0]].Host, text)}
	} else if !filepath.IsAbs(text) {
		candidates = []string{filepath.Join(here, text), candidates[0]}
	}
	for _, candidate := range candidates {
		closest := ""
		for _, i := range r.reviewed() {
			for _, root := range []string{r.Shares[i].Host, r.Shares[i].Guest} {
				if within, inside := config.Within(root, candidate); inside && len(root) > len(closest) {
					share, rest, closest = i, within, root
				}
			}
		}
		if closest != "" {
			return share, rest, nil
		}
	}
	return 0, "", fmt.Errorf("%s is in no share that %s has in review", text, r.Name)
}

// withJob gives the one-shot fsd the host's folder to read, and a share's layer and any other folders to write.
func (r *Review) withJob(ctx context.Context, share int, talk func(*net.UnixConn) error, others ...*os.File) error {
	host, err := boot.OpenShare(r.home, r.Shares[share])
	if err != nil {
		return err
	}
	defer host.Close()
	layer, err := os.Open(r.Layer(share))
	if err != nil {
		return err
	}
	defer layer.Close()
	return r.worker.Run(ctx, host, append([]*os.File{layer}, others...), talk)
}

// ignoreEOF is for a job's answer. One that gives none has failed, and says why itself.
func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// run sends a request and the changes that go with it, and calls hear for each that comes back.
func (r *Review) run(ctx context.Context, share int, request job.Request, changes []Change, hear func(Change) error, others ...*os.File) error {
	return r.withJob(ctx, share, func(conn *net.UnixConn) error {
		wire := link.NewWire(conn, jobwire.MaxMessage)
		if err := job.RequestCodec.Send(wire, request); err != nil {
			return err
		}
		for _, c := range changes {
			if err := job.ChangeCodec.Send(wire, job.Change{Path: c.Path, Before: c.Before, After: c.After, FolderMode: c.FolderMode}); err != nil {
				return err
			}
		}
		for {
			change, err := job.ChangeCodec.Receive(wire)
			if err != nil {
				return ignoreEOF(err)
			}
			c := Change{Change: change, Share: share, Name: change.Path}
			if len(r.reviewed()) > 1 {
				c.Name = path.Join(r.Shares[share].Guest[1:], c.Path)
			}
			if err := hear(c); err != nil {
				return err
			}
		}
	}, others...)
}

func selectionOf(changes []Change) *job.Selection { return &job.Selection{Count: uint32(len(changes))} }

// inShare returns the changes to one share.
func inShare(changes []Change, share int) []Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c.Share != share })
}

// maxPatchBytes bounds the patches of one listing together. Those past it are not shown.
const maxPatchBytes = 512 << 20

// List returns the selected changes, but for those in the user's git directories, which it puts in Repositories.
func (r *Review) List(ctx context.Context, patches bool) (changes []Change, _ error) {
	r.Repositories = nil
	room := maxPatchBytes
	for _, share := range r.reviewed() {
		under, selected := r.under[share]
		if !selected {
			continue
		}
		host := r.Shares[share].Host
		listing := job.Listing{Under: under, Patches: patches, Protect: boot.ProtectGlobs(host, hosttool.Projects{host})}
		var found []Change
		err := r.run(ctx, share, job.Request{Which: job.RequestMsg_Which_list, List: &listing}, nil, func(c Change) error {
			if !isClean(c.Path) {
				return fmt.Errorf("the listing has a file named %q", c.Path)
			}
			room -= len(c.Patch) + len(c.Removal)
			if room < 0 {
				c.Unshown, c.RemovalUnshown = c.Unshown || c.Patch != "", c.RemovalUnshown || c.Removal != ""
				c.Patch, c.Removal = "", ""
			}
			found = append(found, c)
			return nil
		})
		if err == nil {
			found, err = r.setAside(ctx, share, found)
		}
		if err != nil {
			return nil, err
		}
		changes = append(changes, found...)
	}
	return changes, nil
}

// isClean reports whether a path is of names alone. The jailed job has seen to this, but the files are moved outside any jail.
func isClean(name string) bool {
	return name != "." && path.Clean(name) == name && filepath.IsLocal(name)
}

// Discard drops these changes, and returns those that it could not.
func (r *Review) Discard(ctx context.Context, changes []Change) ([]Change, error) {
	changes = slices.Clone(changes)
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(b.Path, a.Path) }) // What is in a folder goes before it.
	return r.resolve(ctx, changes, func(s *job.Selection) job.Request {
		return job.Request{Which: job.RequestMsg_Which_discard, Discard: s}
	})
}

// resolve has the job end some changes, and returns those that it could not.
func (r *Review) resolve(ctx context.Context, changes []Change, request func(*job.Selection) job.Request) (failed []Change, _ error) {
	kept := map[string]bool{}
	for _, share := range r.reviewed() {
		own := inShare(changes, share)
		if len(own) == 0 {
			continue
		}
		err := r.run(ctx, share, request(selectionOf(own)), own, func(c Change) error {
			failed, kept[c.key()] = append(failed, c), true
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return failed, r.forgetShown(slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return kept[c.key()] }))
}
