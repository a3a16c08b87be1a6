package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/project"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
)

// maxListed bounds the changes that are named at the end.
const maxListed = 20

// sayReach tells the user all that the agent will have of the host's.
func (a *agentRun) sayReach(name string, record store.Record) {
	s, text := record.Settings, fmt.Sprintf("%s runs in the VM %s, and can reach only:", a.preset.Name, name)
	row := func(label string, items ...string) {
		if len(items) > 0 {
			text += "\n" + report.Escape(fmt.Sprintf("  %-8s %s", label, strings.Join(items, ", ")))
		}
	}
	for _, share := range s.Shares {
		row("folder", share.Host+map[string]string{
			"rw": " (it can change it)", "ro": " (read-only)", spec.Review: " (its changes wait for your review)", spec.Tmp: " (its changes are thrown away)",
		}[share.Mode])
	}
	if len(s.Hide)+len(s.Private) > 0 {
		row("", "but not your "+strings.Join(slices.Concat(s.Hide, s.Private), ", "))
	}
	if len(s.Unprotect) > 0 {
		row("", "with no protection for "+strings.Join(s.Unprotect, ", "))
	}
	row("volumes", describeAll(s.Volumes)...)
	if row("hosts", spec.Union(nil, s.Grants()...)...); s.Ask {
		row("asks", fmt.Sprintf("for any other host; answer in another terminal with `quoll approve %s`", name))
	}
	row("pins", s.Resolve...)
	for _, secret := range s.Secrets {
		row("key", fmt.Sprintf("%s, at %s; it cannot read it", secret.Name, secret.Origin))
	}
	if record.Agent.TokenInGuest {
		row("key", "whatever you log in with, which it can read")
	}
	row("ports", describeAll(s.Publish)...)
	report.Say(text)
}

func describeAll[T fmt.Stringer](items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return texts
}

// watchChanges returns what says how the writable shares differ from now, and what waits for review.
func (a *agentRun) watchChanges(name string, s spec.Spec) (say func()) {
	repository, _ := project.Repository(a.folder) // The user has been told.
	shares := slices.DeleteFunc(slices.Clone(s.Shares), func(share spec.Share) bool { return !share.Writable() || share.Host == repository })
	survey := func(share spec.Share) project.Survey {
		return project.Take(share.Host, share.Globs(slices.Concat(s.Private, s.Hide)))
	}
	var before []project.Survey
	for _, share := range shares {
		before = append(before, survey(share))
	}
	return func() {
		for i, share := range shares {
			if now := survey(share); now == nil || before[i] == nil {
				report.Say(share.Host + " has too many files to say which have changed")
			} else {
				sayChanges(" in "+share.Host, now.Since(before[i]))
			}
		}
		if r, err := a.home.openReview(name); err == nil {
			changes, _ := r.List(context.Background(), nil) // reportReview says why not.
			if r.Close(); len(changes) > 0 {
				sayChanges(" in the VM", strings.Split(review.Summary(changes), "\n")[:len(changes)])
			}
		}
		a.home.reportReview(name)
	}
}

func sayChanges(where string, lines []string) {
	text := review.Count(len(lines)) + where
	if len(lines) > maxListed {
		lines = append(lines[:maxListed], fmt.Sprint("and ", len(lines)-maxListed, " more"))
	}
	report.Say(strings.Join(append([]string{text}, lines...), "\n"))
}
