// Package review lists, applies and discards the changes of shares in review mode. A jailed one-shot fsd
// does all that touches them, and what it says of them may be a guest's words.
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
	"strconv"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
	"quoll/schemas/job"
	"quoll/schemas/link"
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

// Open selects every change.
func Open(home *store.Home, worker boot.Worker, stored store.Review) (*Review, error) {
	turn, err := stored.AwaitTurn()
	r := &Review{Review: stored, home: home, worker: worker, turn: turn}
	r.SelectAll()
	return r, err
}

// Close lets other commands in.
func (r *Review) Close() { _ = r.turn.Close() }

func (r *Review) reviewed() (numbers []int) {
	for i, share := range r.Shares {
		if share.Mode == spec.Review {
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
				if within, inside := spec.Within(root, candidate); inside && len(root) > len(closest) {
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

// withJob gives the one-shot fsd a share's layer, and the host's folder to read or to change.
func (r *Review) withJob(ctx context.Context, share int, changesHost bool, talk func(*net.UnixConn) error) error {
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
	readable, writable := host, []*os.File{layer}
	if changesHost {
		readable, writable = nil, []*os.File{host, layer}
	}
	return r.worker.Run(ctx, readable, writable, talk)
}

// ignoreEOF is for a job's answer. One that gives none has failed, and says why itself.
func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// run sends a request and the changes that go with it, and calls hear for each that comes back.
func (r *Review) run(ctx context.Context, share int, request job.Request, changes []Change, hear func(Change) error) error {
	return r.withJob(ctx, share, request.Which == job.RequestMsg_Which_apply, func(conn *net.UnixConn) error {
		wire := link.NewWire(conn, job.MaxMessage)
		err := job.RequestCodec.Send(wire, request)
		for i := 0; i < len(changes) && err == nil; i++ {
			change := changes[i].Change
			change.Patch = ""
			err = job.ChangeCodec.Send(wire, change)
		}
		for err == nil {
			c := Change{Share: share}
			if c.Change, err = job.ChangeCodec.Receive(wire); errors.Is(err, io.EOF) {
				return nil
			} else if c.Name = c.Path; len(r.reviewed()) > 1 {
				c.Name = path.Join(r.Shares[share].Guest[1:], c.Path)
			}
			if err == nil {
				err = hear(c)
			}
		}
		return err
	})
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
		listing := job.Listing{Under: under, Patches: patches, Protect: boot.GlobsIn(host, boot.Redirects(host, hosttool.Projects{host}))}
		var found []Change
		err := r.run(ctx, share, job.Request{Which: job.RequestMsg_Which_list, List: &listing}, nil, func(c Change) error {
			room -= len(c.Patch)
			if room < 0 && c.Patch != "" {
				c.Patch, c.Unshown = "", true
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

func (c Change) key() string { return strconv.Quote(fmt.Sprint(c.Share, "/", c.Path)) }

func (c Change) outcome() string { return fmt.Sprintf("%o %s", c.After.Mode, c.After.Hash) }

// looked is among what has been shown, even if that was nothing, until all of it has been applied or discarded.
const looked = "looked"

// Remember notes that these are all the selected changes, and that the user has been shown them.
func (r *Review) Remember(changes []Change) error {
	return r.editShown(func(shown store.Shown) {
		for key := range shown {
			text, _ := strconv.Unquote(key)
			number, path, _ := strings.Cut(text, "/")
			share, _ := strconv.Atoi(number)
			if under, selected := r.under[share]; selected && (under == nil || slices.ContainsFunc(under, func(top string) bool { return strings.HasPrefix(path+"/", top+"/") })) {
				delete(shown, key)
			}
		}
		for _, c := range changes {
			shown[c.key()] = c.outcome()
		}
		shown[looked] = ""
	})
}

func (r *Review) editShown(edit func(store.Shown)) error {
	shown, err := r.Shown()
	if err != nil {
		return err
	}
	edit(shown)
	return r.SetShown(shown)
}

// Unseen returns the changes that are not as they were last shown. If the user has not looked, there are none.
func (r *Review) Unseen(changes []Change) ([]Change, error) {
	shown, err := r.Shown()
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return len(shown) == 0 || shown[c.key()] == c.outcome() }), err
}

// Apply makes exactly these changes on the host, and returns those that it could not.
func (r *Review) Apply(ctx context.Context, changes []Change) (failed []Change, _ error) {
	var removals, others []Change
	for _, c := range changes {
		switch {
		case c.Problem != "":
			failed = append(failed, c)
		case c.After.Mode == 0:
			removals = append(removals, c)
		default:
			others = append(others, c)
		}
	}
	slices.Reverse(removals) // What is in a folder goes before it.
	more, err := r.act(ctx, append(removals, others...), func(s *job.Selection) job.Request { return job.Request{Which: job.RequestMsg_Which_apply, Apply: s} })
	return append(failed, more...), err
}

// Discard drops these changes, and returns those that it could not.
func (r *Review) Discard(ctx context.Context, changes []Change) ([]Change, error) {
	changes = slices.Clone(changes)
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(b.Path, a.Path) }) // What is in a folder goes before it.
	return r.act(ctx, changes, func(s *job.Selection) job.Request {
		return job.Request{Which: job.RequestMsg_Which_discard, Discard: s}
	})
}

func (r *Review) act(ctx context.Context, changes []Change, request func(*job.Selection) job.Request) (failed []Change, _ error) {
	kept := map[string]bool{}
	for _, share := range r.reviewed() {
		own := slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c.Share != share })
		if len(own) == 0 {
			continue
		}
		err := r.run(ctx, share, request(&job.Selection{Count: uint32(len(own))}), own, func(c Change) error {
			failed, kept[c.key()] = append(failed, c), true
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return failed, r.editShown(func(shown store.Shown) {
		for _, c := range changes {
			if !kept[c.key()] {
				delete(shown, c.key())
			}
		}
		if len(shown) == 1 {
			delete(shown, looked)
		}
	})
}
