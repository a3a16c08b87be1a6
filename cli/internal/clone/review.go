package clone

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/incoming"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/config"
	"quoll/cli/internal/nofollow"
	"quoll/cli/internal/store"
	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// This file brings home the commits that a guest has made in a share in review mode.
// They pass the same checks as a clone's.

// CreateForReview makes a clone to hold a review's commits to the repository at top, unless there is one.
func (h Host) CreateForReview(ctx context.Context, stored store.Review, top string) (store.Clone, error) {
	share := config.Share{Host: top, Mode: config.Review}
	record := checkpoint.Record{VMID: stored.VMID, Share: share, InReview: true}
	return h.Home.Clone(stored.Name, share.Key()), h.create(ctx, stored.Name, record, config.Spec{})
}

// TakeFromReview makes a checkpoint of the refs that a guest has written in a review's layer. objects is the layer's
// directory of git objects.
//
// Most of the commits' files reach the working tree through the review. Only those in conflicting, which the user has
// changed too, are merged here. conflicting has the SHA-256 of the layer's version of each. TakeFromReview returns the
// files for which that version is the committed one, and which the review therefore need not apply.
func (c *Clone) TakeFromReview(refs wire.Repository, objects string, conflicting map[string]string) ([]string, error) {
	s := c.checkpoints
	snapshot, err := c.hostSnapshot()
	if err != nil {
		return nil, err
	}
	host, repo := snapshot.States[0], snapshot.Repositories[""]
	state, err := layerState(refs, host, repo)
	if err != nil {
		return nil, err
	}
	w, err := s.Workspace()
	if err != nil {
		return nil, err
	}
	// What the guest has written is checked against the repository as it is now. LoadLatest undoes this below.
	s.Latest.Base = git.States{host}
	if err := c.receiveLayer(w, &state, host, repo, objects); err != nil {
		return nil, err
	}
	base, err := mergeBase(w, host, state)
	if err != nil {
		return nil, err
	}
	var picked []git.Change
	state.Work, err = w.Pick(base.Work, state.Index, func(change git.Change) bool {
		_, isConflicting := conflicting[change.Path]
		if isConflicting {
			picked = append(picked, change)
		}
		return isConflicting
	})
	if err != nil {
		return nil, err
	}
	var merged []string
	for _, change := range picked {
		sum, err := contentHash(w, change.New)
		if err != nil {
			return nil, err
		}
		if sum == conflicting[change.Path] {
			merged = append(merged, change.Path)
		}
	}

	if err := s.LoadLatest(); err != nil {
		return nil, err
	}
	next := checkpoint.Checkpoint{States: git.States{state}, Base: git.States{base}}
	if next.States.Equal(s.Latest.States) && next.Base.Equal(s.Latest.Base) {
		return merged, nil
	}
	return merged, s.Add(next, "review")
}

// layerState returns the guest's head and refs. What the layer does not say is as the host has it.
func layerState(refs wire.Repository, host git.State, repo *hostrepo.Repository) (git.State, error) {
	state := git.StateOf(refs)
	if state.Head == "" {
		state.Branch = cmp.Or(state.Branch, host.Branch)
		state.Head = cmp.Or(state.Refs[state.Branch], host.Refs[state.Branch], host.Head)
	}
	// The guest has copied the user's own stashes and refs to the layer along with its own.
	onHost, err := repo.Existing(state.Stashes)
	if err != nil {
		return state, err
	}
	userStashes, _ := repo.Line("rev-list", "--walk-reflogs", "refs/stash", "--") // This fails if there are none.
	state.Stashes = slices.DeleteFunc(state.Stashes, func(id string) bool {
		return slices.Contains(onHost, id) && strings.Contains(userStashes, id)
	})
	maps.DeleteFunc(state.Refs, func(name, _ string) bool { return strings.HasPrefix(name, hostrepo.BranchPrefix) })
	return state, nil
}

// receiveLayer has the jailed git pack the guest's commits from the layer, and receives that pack as it would a
// clone's. It sets the state's index and working tree to the tree of its head.
func (c *Clone) receiveLayer(
	w *workspace.Workspace, state *git.State, host git.State, repo *hostrepo.Repository, objects string,
) error {
	g, err := c.gitReadingLayer(w, repo, objects)
	if err != nil {
		return err
	}
	tree := git.EmptyTree(w.Format)
	if state.Head != "" {
		tree, err = g.Line("rev-parse", "--verify", state.Head+"^{tree}")
		if err != nil {
			return err
		}
	}
	state.Index = tree
	state.Work = tree
	manifest, err := wire.ManifestCodec.Marshal(wire.Manifest{Repositories: []wire.Repository{state.Message()}})
	if err != nil {
		return err
	}
	pack, err := c.checkpoints.ScratchFile("layer-")
	if err != nil {
		return err
	}
	defer pack.Close()
	err = g(git.Command{
		Args: []string{
			"pack-objects", "--quiet", "--revs", "--stdout", "--window=0", "--no-reuse-delta", "--missing=allow-any",
		},
		Stdin:  strings.NewReader(git.Revisions(state.Commits(), host.Commits())),
		Stdout: pack,
	})
	if err != nil {
		return err
	}
	if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = incoming.Receive(c.checkpoints, io.MultiReader(bytes.NewReader(manifest), pack))
	return err
}

// gitReadingLayer returns a jailed git that can read the objects of the checkpoints, the user and the layer.
func (c *Clone) gitReadingLayer(w *workspace.Workspace, repo *hostrepo.Repository, objects string) (git.Git, error) {
	stored, err := filepath.EvalSymlinks(c.checkpoints.Path("objects"))
	if err != nil {
		return nil, err
	}
	users, err := filepath.EvalSymlinks(filepath.Join(repo.CommonDir, "objects"))
	if err != nil {
		return nil, err
	}
	readable := []string{stored, users}
	// The guest may have written no object, or have put a link in the directory's place.
	if layer, err := nofollow.OpenDir(objects); err == nil {
		_ = layer.Close() // It was only opened as a test.
		readable = append(readable, objects)
	}
	return w.GitReading(c.checkpoints.Context(), readable...), nil
}

// mergeBase returns a clean checkout of the last commit that the host's head and the guest's have in common.
func mergeBase(w *workspace.Workspace, host, state git.State) (git.State, error) {
	base := git.State{Branch: host.Branch, Refs: host.Refs}
	if host.Head != "" && state.Head != "" {
		head, err := w.Optional("merge-base", host.Head, state.Head)
		if err != nil {
			return base, err
		}
		base.Head = head
	}
	tree, err := w.TreeOf(base.Head)
	base.Index = tree
	base.Work = tree
	return base, err
}

// contentHash returns a file's SHA-256 as a review has it, which is empty for a file that has been deleted.
func contentHash(w *workspace.Workspace, entry git.Entry) (string, error) {
	if !entry.IsFile() {
		return "", nil
	}
	sum := sha256.New()
	err := w.CopyBlob(sum, entry.ID)
	return hex.EncodeToString(sum.Sum(nil)), err
}
