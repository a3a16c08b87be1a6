package main

import (
	"errors"
	"slices"
	"strings"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
	"quoll/schemas/job"
)

// judge tells of each change from a clone that a writable share of the host's folder would refuse or check.
func judge(host int, how job.Judgement, changes []job.Change, tell func(job.Change) error) error {
	extra, protectErr := paths.ParseGlobs(how.Protect...)
	unprotect, unprotectErr := paths.ParseGlobs(how.Unprotect...)
	if err := errors.Join(protectErr, unprotectErr); err != nil {
		return err
	}
	rules := &protect.Rules{Protect: true, ExtraProtected: extra, Unprotect: unprotect}
	signs := map[string]bool{}
	for _, sign := range how.Signs {
		signs[foldPath(strings.Split(sign, "/"))] = true
	}
	for _, change := range changes {
		path, err := tree.Split(change.Path)
		if err != nil {
			return err
		}
		if !runByHost(rules, host, signs, path, change) {
			continue
		}
		if err := tell(job.Change{Path: change.Path, RunByHost: true}); err != nil {
			return err
		}
	}
	return nil
}

func foldPath(path []string) string {
	folded := make([]string, len(path))
	for i, name := range path {
		folded[i] = paths.Fold(name)
	}
	return strings.Join(folded, "/")
}

// runByHost judges each directory on the way by what it will hold, which is the host's entries and the guest's together.
func runByHost(rules *protect.Rules, host int, signs map[string]bool, path []string, change job.Change) bool {
	place, folder := rules.Root(), host
	for depth, name := range path {
		above := path[:depth:depth]
		onHost := func(name string) bool { return tree.Entry{Dir: folder, Name: name}.Exists() }
		entered := place.EnterFunc(func(name string) bool { return onHost(name) || signs[foldPath(append(above, name))] })

		// The last sign of a repository would bring to life the config and hooks that are there already.
		completes := entered.IsRepository() && !place.EnterFunc(onHost).IsRepository() && slices.Contains(paths.RepositorySigns, paths.Fold(name))
		if completes && !onHost(name) && (onHost("config") || onHost("hooks") || onHost("commondir")) && !rules.Unprotect.Cover(path) {
			return true
		}
		place = entered.Child(name)
		folder, _ = tree.Entry{Dir: folder, Name: name}.OpenDir() // The host may have no such directory.
		defer tree.Close(folder)
	}
	return slices.ContainsFunc([]job.State{change.Before, change.After}, func(s job.State) bool {
		return s.Mode != 0 && place.CheckHardLink(s.Mode) != nil
	})
}
