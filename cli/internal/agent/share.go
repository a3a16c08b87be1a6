package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/project"
	"quoll/cli/internal/report"
	"quoll/internal/hint"
)

// This file decides how an agent gets its directory: as a clone, in review mode or live.

// isProject reports whether a share gives the agent its directory.
func (a *invocation) isProject(share config.Share) bool {
	_, inside := config.Within(share.Host, a.dir)
	return share.Host == a.dir || inside && share.Mode == config.Clone
}

// projectShare returns the last such share.
func (a *invocation) projectShare(s config.Spec) (config.Share, bool) {
	for _, share := range slices.Backward(s.Shares) {
		if a.isProject(share) {
			return share, true
		}
	}
	return config.Share{}, false
}

// shareProject gives s the project's directory, and for a linked worktree that is no clone, its repository too.
// before are the settings that the VM had.
func (a *invocation) shareProject(ctx context.Context, s, before config.Spec) (config.Spec, error) {
	share, err := a.chooseShare(ctx, s, before)
	if err != nil {
		return s, err
	}
	shares := []config.Share{share}
	repository, err := project.Repository(a.dir)
	switch {
	case share.Mode == config.Clone:
		isRepository := func(other config.Share) bool { return other.Host == repository }
		s.Shares = slices.DeleteFunc(slices.Clone(s.Shares), isRepository)
	case err != nil:
		report.Warn(err)
	case repository != "":
		shares = append(shares, config.Share{Host: repository, Guest: repository, Mode: share.Mode})
	}
	for _, share := range shares {
		// No second share of the directory may stay writable. One that is there already keeps its place in the
		// list, since another order would need a restart.
		others := slices.DeleteFunc(slices.Clone(s.Shares), func(other config.Share) bool {
			return other != share && (other.Host == share.Host || a.isProject(share) && a.isProject(other))
		})
		s.Shares = config.Union(others, share)
	}
	return withExceptions(ctx, s, share)
}

// chooseShare keeps the mode and the guest path that the directory has been given, unless --review or --live
// says otherwise.
func (a *invocation) chooseShare(ctx context.Context, s, before config.Spec) (config.Share, error) {
	share, given := a.projectShare(s)
	old, _ := a.projectShare(before)
	switch {
	case a.imageLacksGit:
		return inMode(share, a.dir, config.Review)
	case a.Review != nil && !*a.Review:
		return inMode(share, a.dir, config.ReadWrite)
	case given && (a.Review == nil || share.Holds()):
		return share, nil
	case old.Holds():
		return old, nil
	default:
		return a.cloneOrReview(ctx, share)
	}
}

// inMode shares a directory, at the guest path that it has been given if it has one.
func inMode(given config.Share, dir, mode string) (config.Share, error) {
	if given.Host != dir {
		return config.InPlace(dir, mode)
	}
	given.Mode = mode
	return given, nil
}

// cloneOrReview returns a clone of the repository that the directory is in, or else the directory in review mode.
func (a *invocation) cloneOrReview(ctx context.Context, given config.Share) (config.Share, error) {
	top, err := clone.Find(a.dir)
	if err == nil {
		err = clone.Check(ctx, top)
	}
	if err == nil && !clone.Ignores(ctx, top, a.dir) {
		a.choseClone = true
		return inMode(given, top, config.Clone)
	}
	if err != nil && !errors.Is(err, clone.ErrNoRepository) {
		report.Say("warning: the agent gets this folder in review mode, and no clone: " + err.Error())
	}
	return inMode(given, a.dir, config.Review)
}

// withExceptions keeps key files out of a share, and keeps in what git tracks. A clone sees to both by itself.
func withExceptions(ctx context.Context, s config.Spec, share config.Share) (config.Spec, error) {
	s.Withheld = []string{}
	s.Tracked = []string{}
	if share.Mode == config.Clone {
		return s, nil
	}
	found, err := clone.FindExceptions(ctx, share, s)
	if err != nil {
		return s, err
	}
	if len(found.Hidden) > 0 && share.Mode != config.ReadOnly {
		err := fmt.Errorf("git tracks %s, so the agent's git would take that for deleted if it were hidden",
			report.Escape(report.Names(found.Hidden)))
		return s, hint.Wrap(err,
			"hide only untracked files, or give the agent a clone, which can leave tracked ones out")
	}
	for _, name := range found.Withheld {
		s.Withheld = append(s.Withheld, filepath.Join(share.Host, name))
	}
	for _, name := range found.Tracked {
		s.Tracked = append(s.Tracked, filepath.Join(share.Host, name))
	}
	return s, nil
}
