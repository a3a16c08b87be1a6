package command

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/review"
	"quoll/cli/internal/store"
	"quoll/internal/policy/paths"
	"quoll/schemas/settings"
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
			"rw": " (it can change it)", "ro": " (read-only)", config.Review: " (its changes wait for your review)", config.Tmp: " (its changes are thrown away)",
			config.Clone: " (a clone; its work waits for you)",
		}[share.Mode])
		withheld, hidden := a.leftOut(name, s, share)
		if len(withheld) > 0 {
			row("", fmt.Sprintf("but not %s, which may hold keys; to bring them in, add %s", clone.Some(withheld), includeFlags(withheld)))
		}
		if len(hidden) > 0 {
			row("", fmt.Sprintf("with %s left out of its working tree; git's history still holds that", clone.Some(hidden)))
		}
	}
	absent := s.Hide
	if len(s.Served()) > 0 {
		absent = slices.Concat(s.Hide, s.Private)
	}
	if len(absent) > 0 {
		row("", "but not your "+strings.Join(absent, ", "))
	}
	if len(s.Include) > 0 {
		row("", "with your "+strings.Join(s.Include, ", "))
	}
	if len(s.Unprotect) > 0 {
		row("", "with no protection for "+strings.Join(s.Unprotect, ", "))
	}
	row("volumes", describeAll(s.Volumes)...)
	if row("hosts", config.Union(nil, s.Grants()...)...); s.Ask {
		row("asks", fmt.Sprintf("for any other host; answer in another terminal with `quoll approve %s`", name))
	}
	row("pins", s.Resolve...)
	for _, secret := range s.Secrets {
		row("key", fmt.Sprintf("%s, at %s; it cannot read it", secret.Name, secret.Origin))
	}
	if record.Agent.TokenInGuest {
		row("key", "whatever you log in with, which it can read")
	}
	for _, api := range s.APIs {
		if s.Reaches(api.Origin) {
			row("api", describeAPI(api, s.AllowsProviderTools()))
		}
	}
	if record.Agent.TokenInGuest {
		row("", "it can log in to any account, and send it what it reads; requests to other login hosts are not checked")
	}
	if s.Clipboard {
		row("writes", "your clipboard, which it cannot read")
	}
	row("ports", describeAll(s.Publish)...)
	report.Say(text)
}

// describeAPI says what is left to a guest at an agent's API.
func describeAPI(api config.API, providerTools bool) string {
	text := api.Origin + api.Base + " gets all that it reads"
	if !api.OwnLogin && !providerTools { // With public, it can reach the same server by its address.
		text += ", under your key only"
	}
	switch {
	case api.Kind == settings.OtherAPI:
		return text + "; Quoll does not know this API, so it can use any path and any of the provider's tools"
	case providerTools:
		text += "; with public granted, the provider may search and fetch for it"
	default:
		text += "; the provider's search and fetch tools are refused"
	}
	if len(api.Paths) > 0 {
		text += "; requests to " + strings.Join(api.Paths, " ") + " are not checked"
	}
	return text
}

// leftOut returns the files of a share that commonly hold keys, and the tracked ones that are hidden.
func (a *agentRun) leftOut(name string, s config.Spec, share config.Share) (withheld, hidden []string) {
	if share.Mode == config.Clone {
		status, _ := clone.StatusOf(a.home.Clone(name, share.Key())) // The VM has just started with it.
		return status.Withheld, status.Hidden
	}
	for _, file := range s.Withheld {
		if rest, inside := config.Within(share.Host, file); inside {
			withheld = append(withheld, rest)
		}
	}
	return withheld, nil
}

var plainWord = regexp.MustCompile(`^[\w./][\w./-]*$`)

// includeFlags returns the flags that bring in the first few of some files and no other, as a shell takes them.
func includeFlags(files []string) string {
	var flags []string
	for _, file := range files[:min(len(files), clone.MaxNamed)] {
		// A glob with no slash matches at any depth.
		glob := paths.Quote(file)
		isAmbiguous := !strings.Contains(file, "/") && slices.ContainsFunc(files, func(other string) bool { return strings.HasSuffix(other, "/"+file) })
		if plainWord.MatchString(file) && !isAmbiguous {
			glob = file
		}
		if !plainWord.MatchString(glob) {
			glob = "'" + strings.ReplaceAll(glob, "'", `'\''`) + "'"
		}
		flags = append(flags, "--include "+glob)
	}
	return strings.Join(flags, " ")
}

func describeAll[T fmt.Stringer](items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return texts
}

func sayChanges(where string, lines []string) {
	text := review.Count(len(lines)) + where
	if len(lines) > maxListed {
		lines = append(lines[:maxListed], fmt.Sprint("and ", len(lines)-maxListed, " more"))
	}
	report.Say(strings.Join(append([]string{text}, lines...), "\n"))
}
