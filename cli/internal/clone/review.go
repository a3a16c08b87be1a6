package clone

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store"
	"quoll/internal/git"
	wire "quoll/schemas/clone"
)

// This file brings home the commits that a guest has made in a share in review mode. They pass the same checks as a clone's.

// CheckoutOf finds the working tree of one of the user's git directories, and its HEAD from there.
// The candidates are tried first. A bare repository has none.
func CheckoutOf(ctx context.Context, gitDir string, candidates []string) (top, head string, found bool) {
	if named := hosttool.Projects(candidates).Ask("git", "config", "--file", gitDir+"/config", "core.worktree"); named != "" && !filepath.IsAbs(named) {
		candidates = append(candidates, filepath.Join(gitDir, named))
	}
	for _, dir := range append(candidates, filepath.Dir(gitDir)) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err != nil {
			continue
		}
		if r, err := openRepository(ctx, dir, ""); err == nil && sameFile(r.CommonDir, gitDir) {
			own, _ := config.Within(gitDir, r.GitDir)
			return dir, filepath.Join(own, "HEAD"), true
		}
	}
	return "", "", false
}

// CreateForReview makes the place for the commits that a review has for the repository at top, unless there is one.
func (h Host) CreateForReview(ctx context.Context, review store.Review, top string) (store.Clone, error) {
	share := config.Share{Host: top, Mode: config.Review}
	place := h.Home.Clone(review.Name, share.Key())
	return place, h.create(ctx, place, record{VMID: review.VMID, Share: share, InReview: true}, config.Spec{})
}

// TakeFromReview makes a checkpoint of the refs in a review's layer. objects is the layer's directory of those.
//
// Most of the commits' files reach the working tree through the review. Only those in merge, which the user has changed
// too, are merged here. merge has the SHA-256 of the layer's version of each. Those whose version is the committed one are returned.
func (c *Clone) TakeFromReview(written wire.Repository, objects string, merge map[string]string) (merged []string, _ error) {
	survey, err := c.survey()
	if err != nil {
		return nil, err
	}
	host, r, agent := survey.states[0], survey.repositories[""], git.StateOf(written)
	c.latest.Base = git.States{host} // What the guest sends is checked against the repository as it is now.
	if agent.Head == "" {
		agent.Branch = cmp.Or(agent.Branch, host.Branch)
		agent.Head = cmp.Or(agent.Refs[agent.Branch], host.Refs[agent.Branch], host.Head)
	}
	// The guest has copied the user's own stashes and refs along with its own.
	users, err := r.Existing(agent.Stashes)
	if err != nil {
		return nil, err
	}
	own, _ := r.Line("rev-list", "--walk-reflogs", "refs/stash", "--") // The user may have no stash.
	agent.Stashes = slices.DeleteFunc(agent.Stashes, func(id string) bool { return slices.Contains(users, id) && strings.Contains(own, id) })
	maps.DeleteFunc(agent.Refs, func(name, _ string) bool { return strings.HasPrefix(name, branchPrefix) })
	if err := c.receiveLayer(&agent, host, r, objects); err != nil {
		return nil, err
	}

	w := c.work
	base := git.State{Branch: host.Branch, Refs: host.Refs}
	if host.Head != "" && agent.Head != "" {
		if base.Head, err = w.Optional("merge-base", host.Head, agent.Head); err != nil {
			return nil, err
		}
	}
	if base.Work, err = w.treeOf(base.Head); err != nil {
		return nil, err
	}
	base.Index = base.Work
	var chosen []git.Change
	agent.Work, err = w.take(base.Work, agent.Index, func(change git.Change) bool {
		_, wanted := merge[change.Path]
		if wanted {
			chosen = append(chosen, change)
		}
		return wanted
	})
	if err != nil {
		return nil, err
	}
	for _, change := range chosen {
		if sum, err := w.sumOf(change.New); err != nil {
			return nil, err
		} else if sum == merge[change.Path] {
			merged = append(merged, change.Path)
		}
	}
	next := checkpoint{States: git.States{agent}, Base: git.States{base}}
	if c.latest, err = c.load(c.record.last().Number); err != nil || next.States.Equal(c.latest.States) && next.Base.Equal(c.latest.Base) {
		return merged, err
	}
	return merged, c.add(next, "review")
}

// receiveLayer has the jailed git pack the agent's commits from the layer, and takes that pack as it would a guest's.
func (c *Clone) receiveLayer(agent *git.State, host git.State, r *repository, objects string) error {
	w, err := c.workspace()
	if err != nil {
		return err
	}
	stored, storedErr := filepath.EvalSymlinks(c.path("objects"))
	users, usersErr := filepath.EvalSymlinks(filepath.Join(r.CommonDir, "objects"))
	if err := errors.Join(storedErr, usersErr); err != nil {
		return err
	}
	readable := []string{stored, users}
	if layer, err := boot.OpenFolder(objects); err == nil { // The guest may have written no object.
		readable = append(readable, objects)
		_ = layer.Close()
	}
	g := c.Worker.Git(c.ctx, w.program, w.dir, readable...)
	agent.Index = git.EmptyTree(w.format)
	if agent.Head != "" {
		if agent.Index, err = g.Line("rev-parse", "--verify", agent.Head+"^{tree}"); err != nil {
			return err
		}
	}
	agent.Work = agent.Index
	manifest, err := wire.ManifestCodec.Marshal(wire.Manifest{Repositories: []wire.Repository{agent.Message()}})
	if err != nil {
		return err
	}
	pack, err := os.CreateTemp(c.scratch, "layer-")
	if err != nil {
		return err
	}
	defer pack.Close()
	args := []string{"pack-objects", "--quiet", "--revs", "--stdout", "--window=0", "--no-reuse-delta", "--missing=allow-any"}
	if err := g(git.Command{Args: args, Stdin: strings.NewReader(git.Revisions(agent.Commits(), host.Commits())), Stdout: pack}); err != nil {
		return err
	}
	if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = c.receive(io.MultiReader(bytes.NewReader(manifest), pack))
	return err
}

// sumOf returns a file's SHA-256 as a review has it, which is empty for one that has been deleted.
func (w *workspace) sumOf(entry git.Entry) (string, error) {
	if !entry.IsFile() {
		return "", nil
	}
	sum := sha256.New()
	err := w.Git(git.Command{Args: []string{"cat-file", "blob", entry.ID}, Stdout: sum})
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}
