// Package protect finds the files in a project that the host's tools would run, beyond those with well-known names:
// what git's config or a link points those tools to, and a share whose own root lies in such a place. Package plan
// turns that into globs for fsd. It distrusts the project, which a guest may have written: it runs nothing from it,
// and bounds each search.
package protect

import (
	"path/filepath"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/plan"
)

// Find looks at the writable shares of a VM.
func Find(shares []config.Share) plan.Protection {
	var projects hosttool.Projects
	var writable []config.Share
	for _, share := range shares {
		projects = append(projects, share.Host)
		if share.Writable() {
			writable = append(writable, share)
		}
	}
	return find(writable, projects)
}

// Globs returns what is protected in one directory, beside the names that are protected everywhere.
func Globs(dir string, projects hosttool.Projects) []string {
	share := config.Share{Host: dir}
	return find([]config.Share{share}, projects).Globs(share, nil)
}

func find(shares []config.Share, projects hosttool.Projects) plan.Protection {
	found := plan.Protection{Roots: map[string][][]string{}}
	for _, share := range shares {
		dir := share.Host
		if share.File {
			dir = filepath.Dir(dir)
		}
		found.Redirects = append(found.Redirects, redirects(dir, projects)...)
	}
	for _, share := range shares {
		found.Roots[share.Host] = protectedPlaces(share.Host, found.Redirects)
	}
	return found
}
