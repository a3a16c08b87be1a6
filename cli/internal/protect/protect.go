// Package protect finds the files in a project that the host's tools would run, beyond those with well-known names:
// what git's config or a link points those tools to, and a share whose own root lies in such a place. Package plan
// turns that into globs for fsd. It distrusts the project, which a guest may have written: it runs nothing from it,
// and bounds each search.
package protect

import (
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/plan"
)

// Find looks at the writable shares of a VM.
func Find(shares []config.Share) plan.Protection {
	var projects hosttool.Projects
	var writable []string
	for _, share := range shares {
		projects = append(projects, share.Host)
		if share.Writable() {
			writable = append(writable, share.Host)
		}
	}
	return find(writable, projects)
}

// Globs returns what is protected in one directory, beside the names that are protected everywhere.
func Globs(dir string, projects hosttool.Projects) []string {
	return find([]string{dir}, projects).Globs(config.Share{Host: dir}, nil)
}

func find(dirs []string, projects hosttool.Projects) plan.Protection {
	found := plan.Protection{Roots: map[string][][]string{}}
	for _, dir := range dirs {
		found.Redirects = append(found.Redirects, redirects(dir, projects)...)
	}
	for _, dir := range dirs {
		found.Roots[dir] = protectedPlaces(dir, found.Redirects)
	}
	return found
}
