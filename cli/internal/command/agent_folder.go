package command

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
)

// This file decides how an agent gets its folder: as a clone, in review mode or live.

// isProject reports whether a share gives the agent its folder.
func (a *agentRun) isProject(share config.Share) bool {
	_, inside := config.Within(share.Host, a.folder)
	return share.Host == a.folder || inside && share.Mode == config.Clone
}

// projectShare returns the last such share.
func (a *agentRun) projectShare(s config.Spec) (config.Share, bool) {
	for _, share := range slices.Backward(s.Shares) {
		if a.isProject(share) {
			return share, true
		}
	}
	return config.Share{}, false
}

// shareProject keeps the mode and the place that the folder has been given, unless --review or --live says otherwise.
// before are the settings that the VM had.
func (a *agentRun) shareProject(ctx context.Context, s, before config.Spec) (config.Spec, error) {
	share, given := a.projectShare(s)
	old, _ := a.projectShare(before)
	var err error
	switch {
	case a.noGit:
		share, err = a.inMode(share, a.folder, config.Review)
	case a.review != nil && !*a.review:
		share, err = a.inMode(share, a.folder, "rw")
	case given && (a.review == nil || share.Holds()):
	case old.Holds():
		share = old
	default:
		share, err = a.holdingShare(ctx, share)
	}
	if err != nil {
		return s, err
	}
	shares := []config.Share{share}
	repository, err := project.Repository(a.folder)
	switch {
	case share.Mode == config.Clone:
		s.Shares = slices.DeleteFunc(slices.Clone(s.Shares), func(other config.Share) bool { return other.Host == repository })
	case err != nil:
		report.Say("warning: " + err.Error())
	case repository != "":
		shares = append(shares, config.Share{Host: repository, Guest: repository, Mode: share.Mode})
	}
	for _, share := range shares {
		// No second share of the folder may stay writable, and an order that is the same needs no restart.
		others := slices.DeleteFunc(slices.Clone(s.Shares), func(other config.Share) bool {
			return other != share && (other.Host == share.Host || a.isProject(share) && a.isProject(other))
		})
		s.Shares = config.Union(others, share)
	}
	return a.withExceptions(ctx, s, share)
}

// inMode shares a folder, at the place that it has been given if it has one.
func (a *agentRun) inMode(given config.Share, folder, mode string) (config.Share, error) {
	if given.Host != folder {
		return config.InPlace(folder, mode)
	}
	given.Mode = mode
	return given, nil
}

// holdingShare is a clone of the repository that the folder is in, or else the folder in review mode.
func (a *agentRun) holdingShare(ctx context.Context, given config.Share) (config.Share, error) {
	top, err := clone.Find(a.folder)
	if err == nil {
		err = clone.Check(ctx, top)
	}
	if err == nil && !clone.Ignores(ctx, top, a.folder) {
		a.choseClone = true
		return a.inMode(given, top, config.Clone)
	}
	if err != nil && !errors.Is(err, clone.ErrNoRepository) {
		report.Say("warning: the agent gets this folder in review mode, and no clone: " + err.Error())
	}
	return a.inMode(given, a.folder, config.Review)
}

// withExceptions keeps keys out of a folder that is no clone, and what git tracks in. A clone sees to both by itself.
func (a *agentRun) withExceptions(ctx context.Context, s config.Spec, share config.Share) (config.Spec, error) {
	s.Withheld, s.Tracked = []string{}, []string{}
	if share.Mode == config.Clone {
		return s, nil
	}
	found, err := clone.FindExceptions(ctx, share, s)
	if err != nil {
		return s, err
	}
	if len(found.Hidden) > 0 && share.Mode != "ro" {
		return s, fmt.Errorf("git tracks %s, so the agent's git would take that for deleted if it were hidden\n"+
			"hint: hide only untracked files, or give the agent a clone, which can leave tracked ones out", report.Escape(clone.Some(found.Hidden)))
	}
	for _, name := range found.Withheld {
		s.Withheld = append(s.Withheld, filepath.Join(share.Host, name))
	}
	for _, name := range found.Tracked {
		s.Tracked = append(s.Tracked, filepath.Join(share.Host, name))
	}
	return s, nil
}
