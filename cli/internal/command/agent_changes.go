package command

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/project"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/store"
	"quoll/internal/git"
	"quoll/internal/policy/paths"
)

// This file says what an agent has changed in its rw shares.

// historyTimeout bounds the reading of the repositories in those shares. Past it, their files are listed instead.
const historyTimeout = 2 * time.Minute

// watchChanges returns what says how the writable shares differ from now.
func (a *agentRun) watchChanges(vm store.VM, s config.Spec) (say func()) {
	shares := slices.DeleteFunc(slices.Clone(s.Shares), func(share config.Share) bool { return !share.Writable() })
	var before []project.Survey
	for _, share := range shares {
		before = append(before, survey(share, s))
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), historyTimeout)
		defer cancel()
		reader, done := a.home.gitReader(ctx, s)
		defer done()
		for i, share := range shares {
			now := survey(share, s)
			changes := now.Since(before[i], reader)
			incomplete := now.Incomplete || before[i].Incomplete
			if incomplete {
				report.Say("warning: " + share.Host + " has too many files to say which have changed")
			}
			if !incomplete || len(changes.History) > 0 {
				a.sayShareChanges(share, changes, filepath.Join(vm.Folder, fmt.Sprintf("changes-%d.txt", i+1)))
			}
		}
	}
}

// survey leaves out what the guest cannot write on the host.
func survey(share config.Share, s config.Spec) project.Survey {
	// The VM's settings have been checked.
	hidden, _ := paths.ParseGlobs(share.Globs(s.Hide)...)
	private, _ := paths.ParseGlobs(share.Globs(s.Private)...)
	tracked, _ := paths.ParseGlobs(boot.GlobsIn(share.Host, s.Tracked)...)
	return project.Take(share.Host, func(path []string) bool {
		return hidden.Cover(path) || private.Cover(path) && !tracked.Cover(path) && !tracked.LeadThrough(path)
	})
}

// gitReader fails only when it is used, since most folders need none.
func (h home) gitReader(ctx context.Context, s config.Spec) (_ project.GitReader, done func()) {
	scratch, remove, err := h.Scratch()
	if err != nil {
		scratch, remove = os.DevNull, func() {} // Nothing can be made in that.
	}
	open := func(repository, objects string) (git.Git, error) {
		worker, err := h.worker()
		if err != nil {
			return nil, err
		}
		program, err := boot.FindJailedGit(hosttool.Projects(s.WritableFolders()))
		if err != nil {
			return nil, err
		}
		return worker.Git(ctx, program, repository, objects), nil
	}
	return project.GitReader{Scratch: scratch, Open: open}, remove
}

// sayShareChanges puts a list that is too long for the terminal in a file, or if it cannot, prints it all.
func (a *agentRun) sayShareChanges(share config.Share, changes project.Changes, file string) {
	all := slices.Concat(changes.History, changes.Files)
	shown := slices.Concat(changes.History[:min(len(changes.History), maxListed)], changes.Files[:min(len(changes.Files), maxListed)])
	if len(shown) < len(all) {
		err := a.home.Replace(file, func(list *os.File) error {
			_, err := fmt.Fprintln(list, strings.Join(all, "\n"))
			return err
		})
		if err == nil {
			shown = append(shown, fmt.Sprintf("and %d more; all are listed in %s", len(all)-len(shown), file))
		} else {
			shown = all
		}
	}
	report.Say(strings.Join(slices.Insert(shown, 0, review.Count(len(all))+" in "+share.Host), "\n"))
}
