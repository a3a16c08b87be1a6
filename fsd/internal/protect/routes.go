package protect

import (
	"fmt"
	"slices"
	"strings"
)

// A route is a line of a git config that decides, or may decide, where the repository fetches from and pushes to.
// Unsafe lines, such as those for proxies, LFS, submodules and insteadOf, can never change. This file adds the
// rest, which the guest may write only in a repository whose routes are all its own.

// routingSections are those in which an unsafe line may define a remote.
var routingSections = []string{"", "remote", "branch", "url", "include", "includeif"}

// defaultRemote returns the remote that git uses for a branch that names none.
func defaultRemote(lines []configLine) string {
	found := ""
	for _, l := range lines {
		if l.section != "remote.*" || l.name == found {
			continue
		}
		if found != "" {
			return "origin"
		}
		found = l.name
	}
	if found == "" {
		return "origin"
	}
	return found
}

// routes returns a config's routes, in order. It is no route for a branch to track one of the usual remotes.
func routes(lines []configLine, usual ...string) (found []configLine) {
	hasURL := map[string]bool{}
	diverted := map[string]bool{}
	for _, l := range lines {
		if l.section == "remote.*" && l.key == "url" {
			hasURL[l.name] = true
		}
		if l.section == "branch.*" && l.key == "remote" && !slices.Contains(usual, l.value) {
			diverted[l.name] = true
		}
	}
	for _, l := range lines {
		var isRoute bool
		switch {
		case !l.safe:
			isRoute = slices.Contains(routingSections, strings.TrimSuffix(l.section, ".*")) || l.mayBeginSection()
		case l.section == "remote.*":
			// A fetch line by itself makes a remote whose name is taken for a path.
			isRoute = l.key != "fetch" || !hasURL[l.name]
		case l.section == "branch.*":
			isRoute = l.key == "remote" && diverted[l.name]
		default:
			isRoute = l.section == "push" && l.key == "default"
		}
		if isRoute {
			// Spacing may differ, and checkConfig has compared the text of the unsafe lines.
			l.heading = ""
			l.text = ""
			found = append(found, l)
		}
	}
	return found
}

// usualRemotes returns the default remote, and the name for the repository itself.
func usualRemotes(lines []configLine) []string { return []string{defaultRemote(lines), "."} }

func hasRoutes(config string) bool {
	lines := parseConfig(config)
	return len(routes(lines, usualRemotes(lines)...)) > 0
}

// checkKeptRoutes is checkConfig for a config whose routes must stay as they are.
func checkKeptRoutes(before, after string) string {
	if reason := checkConfig(before, after); reason != "" {
		return reason
	}
	had, has := parseConfig(before), parseConfig(after)
	if was := worktreeSwitch(had); was != nil && !slices.Equal(was, worktreeSwitch(has)) {
		return routeReason(was[0])
	}
	usual := usualRemotes(had)
	return compareRoutes(routes(had, usual...), routes(has, usual...))
}

// checkWorktreeConfig takes no remote as usual, since each line here overrides one in the repository's config.
func checkWorktreeConfig(before, after string) string {
	if reason := checkConfig(before, after); reason != "" {
		return reason
	}
	return compareRoutes(routes(parseConfig(before)), routes(parseConfig(after)))
}

// worktreeSwitch returns the lines that say whether git reads config.worktree, which may hold routes.
func worktreeSwitch(lines []configLine) (found []configLine) {
	for _, l := range lines {
		if l.section == "extensions" && l.key == "worktreeconfig" {
			found = append(found, configLine{section: l.section, key: l.key, value: l.value})
		}
	}
	return found
}

// compareRoutes returns a reason that names the first route that was added, changed or removed, or "".
func compareRoutes(had, has []configLine) string {
	for i, l := range has {
		if i >= len(had) || l != had[i] && len(has) >= len(had) {
			return routeReason(l)
		}
		if l != had[i] {
			return routeReason(had[i])
		}
	}
	if len(had) > len(has) {
		return routeReason(had[len(has)])
	}
	return ""
}

func routeReason(l configLine) string {
	return fmt.Sprintf("it would change %s, and so where your git fetches from or pushes to", l.describe())
}
