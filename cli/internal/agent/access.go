package agent

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/usersetup"
	"quoll/internal/policy/paths"
	"quoll/internal/shellword"
	"quoll/schemas/settings"
)

// This file tells the user all that an agent will have of the host's, before it starts.

var modeNotes = map[string]string{
	config.ReadWrite: "it can change it",
	config.ReadOnly:  "read-only",
	config.Review:    "its changes wait for your review",
	config.Tmp:       "its changes are thrown away",
	config.Clone:     "a clone; its work waits for you",
}

// An accessTable has a label and some text in each row. A row with no label goes on from the one above it.
type accessTable struct{ rows []string }

// add adds nothing if there are no items.
func (t *accessTable) add(label string, items ...string) {
	if len(items) > 0 {
		t.rows = append(t.rows, report.Escape(fmt.Sprintf("  %-8s %s", label, strings.Join(items, ", "))))
	}
}

func (a *invocation) sayAccess(name string, record store.Record, setUp usersetup.SetUp) {
	s := record.Settings
	table := accessTable{rows: []string{fmt.Sprintf("%s runs in the VM %s, and can reach only:", a.preset.Name, name)}}
	for _, share := range s.Shares {
		table.add("folder", fmt.Sprintf("%s (%s)", share.Host, modeNotes[share.Mode]))
		table.addLeftOut(a.leftOut(name, s, share))
	}
	table.addGlobs(s)
	table.add("volumes", describeAll(s.Volumes)...)
	table.add("hosts", config.Union(nil, s.Grants()...)...)
	if s.Ask {
		table.add("asks", "for any other host; answer with Ctrl-] in its terminal, or `quoll approve "+name+"`")
	}
	table.add("pins", s.Resolve...)
	table.addKeys(s, record.Agent.TokenInGuest)
	if s.Clipboard {
		table.add("writes", "your clipboard, which it cannot read")
	}
	table.add("ports", describeAll(s.Publish)...)
	table.addSetUp(setUp, a.servers, a.otherServers)
	report.Say(strings.Join(table.rows, "\n"))
}

func (t *accessTable) addLeftOut(withheld, hidden []string) {
	if len(withheld) > 0 {
		t.add("", fmt.Sprintf("but not %s, which may hold keys; to bring them in, add %s",
			report.Names(withheld), includeFlags(withheld)))
	}
	if len(hidden) > 0 {
		t.add("", "with "+report.Names(hidden)+" left out of its working tree; git's history still holds that")
	}
}

func (t *accessTable) addGlobs(s config.Spec) {
	absent := s.Hide
	if len(s.Served()) > 0 {
		absent = slices.Concat(s.Hide, s.Private)
	}
	if len(absent) > 0 {
		t.add("", "but not your "+strings.Join(absent, ", "))
	}
	if len(s.Include) > 0 {
		t.add("", "with your "+strings.Join(s.Include, ", "))
	}
	if len(s.Unprotect) > 0 {
		t.add("", "with no protection for "+strings.Join(s.Unprotect, ", "))
	}
}

func (t *accessTable) addKeys(s config.Spec, tokenInGuest bool) {
	for _, binding := range s.Secrets {
		t.add("key", fmt.Sprintf("%s, at %s; it cannot read it", binding.Name, binding.Origin))
	}
	for _, signed := range s.AWS {
		t.add("key", fmt.Sprintf("your AWS profile %s, at %s; it cannot read its keys", signed.Profile, signed.Origin))
	}
	if s.TokenBudget.Limit() > 0 {
		t.add("budget", s.TokenBudget.String()+" tokens in all its runs")
	}
	if tokenInGuest {
		t.add("key", "whatever you log in with, which it can read")
	}
	for _, api := range s.APIs {
		if s.Reaches(api.Origin) {
			t.add("api", describeAPI(api, s.AllowsProviderTools()))
		}
	}
	if tokenInGuest {
		t.add("", "it can log in to any account, and send it what it reads; "+
			"requests to other login hosts are not checked")
	}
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
func (a *invocation) leftOut(name string, s config.Spec, share config.Share) (withheld, hidden []string) {
	if share.Mode == config.Clone {
		status, _ := clone.StatusOf(a.manager.Clone(name, share.Key())) // The VM has just started with it.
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
	for _, file := range files[:min(len(files), report.MaxNames)] {
		// A glob with no slash matches at any depth.
		isNamesake := func(other string) bool { return strings.HasSuffix(other, "/"+file) }
		isAmbiguous := !strings.Contains(file, "/") && slices.ContainsFunc(files, isNamesake)
		glob := file
		if isAmbiguous || !plainWord.MatchString(file) {
			glob = paths.Quote(file)
		}
		if !plainWord.MatchString(glob) {
			glob = shellword.Quote(glob)
		}
		flags = append(flags, "--include "+glob)
	}
	return strings.Join(flags, " ")
}

func describeAll[T fmt.Stringer](items []T) []string {
	var texts []string
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return texts
}
