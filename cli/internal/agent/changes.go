package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/store"
	"quoll/cli/internal/survey"
	"quoll/cli/internal/vm"
	"quoll/internal/git"
	"quoll/internal/policy/paths"
)

// This file says what an agent has changed in its rw shares.

const (
	// historyTimeout bounds the reading of the repositories in those shares. Past it, their files are listed instead.
	historyTimeout = 2 * time.Minute

	// maxListed bounds the changes of each kind that go on the terminal.
	maxListed = 20
)

// watchLiveShares returns a function that says how the writable shares differ from now.
func watchLiveShares(m vm.Manager, v store.VM, s config.Spec) (sayChanges func()) {
	shares := s.LiveShares()
	var before []survey.Survey
	for _, share := range shares {
		before = append(before, surveyShare(share, s))
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), historyTimeout)
		defer cancel()
		reader, closeReader := gitReader(ctx, m, s)
		defer closeReader()
		for i, share := range shares {
			now := surveyShare(share, s)
			changes := now.Since(before[i], reader)
			incomplete := now.Incomplete || before[i].Incomplete
			if incomplete {
				report.Say("warning: " + share.Host + " has too many files to say which have changed")
			}
			if !incomplete || len(changes.History) > 0 {
				sayShareChanges(m, share, changes, filepath.Join(v.Dir, fmt.Sprintf("changes-%d.txt", i+1)))
			}
			if s.UndoLimit() > 0 && len(changes.History)+len(changes.Files) > 0 {
				report.Say(fmt.Sprintf("to take that back, run `quoll undo %s` there", v.Name))
			}
		}
	}
}

// surveyShare leaves out what the guest cannot write on the host.
func surveyShare(share config.Share, s config.Spec) survey.Survey {
	// The VM's settings have been checked, so these cannot fail.
	hidden, _ := paths.ParseGlobs(share.Globs(s.Hide)...)
	private, _ := paths.ParseGlobs(share.Globs(s.Private)...)
	tracked, _ := paths.ParseGlobs(plan.GlobsIn(share.Host, s.Tracked)...)
	return survey.Take(share.Host, func(path []string) bool {
		staysInGuest := private.Cover(path) && !tracked.Cover(path) && !tracked.LeadThrough(path)
		return hidden.Cover(path) || staysInGuest
	})
}

// gitReader fails only when it is used, since most directories need none.
func gitReader(ctx context.Context, m vm.Manager, s config.Spec) (_ survey.GitReader, closeReader func()) {
	open := func(repository, objects string) (git.Git, error) {
		worker, err := m.Worker()
		if err != nil {
			return nil, err
		}
		program, err := hosttool.FindJailedGit(hosttool.Projects(s.WritableFolders()))
		if err != nil {
			return nil, err
		}
		return worker.Git(ctx, program, repository, objects), nil
	}
	scratch, removeScratch, err := m.Scratch()
	if err != nil {
		return survey.GitReader{Scratch: os.DevNull, Open: open}, func() {} // Nothing can be made in that.
	}
	return survey.GitReader{Scratch: scratch, Open: open}, removeScratch
}

// sayShareChanges puts a list that is too long for the terminal in a file, or if it cannot, prints it all.
func sayShareChanges(m vm.Manager, share config.Share, changes survey.Changes, file string) {
	first := func(lines []string) []string { return lines[:min(len(lines), maxListed)] }
	all := slices.Concat(changes.History, changes.Files)
	shown := slices.Concat(first(changes.History), first(changes.Files))
	if len(shown) < len(all) {
		err := m.Replace(file, func(list *os.File) error {
			_, err := fmt.Fprintln(list, strings.Join(all, "\n"))
			return err
		})
		if err == nil {
			shown = append(shown, fmt.Sprintf("and %d more; all are listed in %s", len(all)-len(shown), file))
		} else {
			shown = all
		}
	}
	heading := review.Count(len(all)) + " in " + share.Host
	report.Say(strings.Join(slices.Insert(shown, 0, heading), "\n"))
}
