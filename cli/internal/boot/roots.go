package boot

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/internal/policy/paths"
)

// fsd sees a share from its root down. This file finds what the folders above that root say about it.

// everything covers a share's root too.
const everything = "/**"

// ProtectGlobs returns the globs of what the host's tools run in a folder, beside the names that are protected
// everywhere: what they have been pointed to, or all of it if the folder is a protected one or lies in one.
func ProtectGlobs(folder string, projects hosttool.Projects) []string {
	redirects := Redirects(folder, projects)
	return append(GlobsIn(folder, redirects), rootGlobs(config.Share{Host: folder}, redirects, nil)...)
}

// rootGlobs returns the globs that a share needs because of where its root is.
func rootGlobs(share config.Share, redirects, unprotect []string) []string {
	places := protectedPlaces(share.Host, redirects)
	if len(places) == 0 && paths.Fold(filepath.Base(share.Host)) == ".hg" {
		return []string{"/hgrc"}
	}
	lifted, _ := paths.ParseGlobs(unprotect...) // fsd refuses a bad one.
	namesRoot := slices.ContainsFunc(unprotect, func(glob string) bool {
		return filepath.Clean(glob) == share.Host || filepath.Clean(glob) == share.Guest
	})
	if len(places) == 0 || namesRoot || slices.ContainsFunc(places, lifted.Cover) {
		return nil
	}
	return []string{everything}
}

// protectedPlaces returns each path by which a folder is protected, from the name that makes it so down to the folder.
func protectedPlaces(folder string, redirects []string) (places [][]string) {
	top := checkoutOf(folder)
	for _, path := range append(aliasesOf(folder, os.Getenv("HOME"), top), folder) {
		if place := underProtectedName(path); place != nil {
			places = append(places, place)
		}
		if place := insideRepository(path); place != nil {
			places = append(places, place)
		}
	}
	for _, redirect := range redirects {
		_, holdsFolder := config.Within(redirect, folder)
		// With hooks at the top of a checkout, the rest of it is still no hook.
		if _, holdsTop := config.Within(redirect, top); holdsFolder && !holdsTop {
			places = append(places, namesFrom(redirect, folder))
		}
	}
	return places
}

// namesFrom returns the name of a folder, and those that lead from it down to a path.
func namesFrom(folder, path string) []string {
	rest, _ := config.Within(filepath.Dir(folder), path)
	return strings.Split(rest, "/")
}

// checkoutOf returns the nearest folder at or above a path that has a .git, or "".
func checkoutOf(path string) string {
	for ; !exists(filepath.Join(path, ".git")); path = filepath.Dir(path) {
		if path == filepath.Dir(path) {
			return ""
		}
	}
	return path
}

// aliasesOf returns the paths that lead to a folder through a link in a protected file's place in one of the others,
// as a manager of dotfiles makes them.
func aliasesOf(folder string, others ...string) (aliases []string) {
	for _, other := range others {
		entries, err := os.ReadDir(other)
		if err != nil {
			continue
		}
		links := []string{filepath.Join(other, ".git/hooks")}
		for _, entry := range entries {
			if entry.Type() == os.ModeSymlink && paths.RunByHost.Cover([]string{entry.Name()}) {
				links = append(links, filepath.Join(other, entry.Name()))
			}
		}
		for _, link := range links {
			target, err := filepath.EvalSymlinks(link)
			rest, holdsFolder := config.Within(target, folder)
			if _, holdsLink := config.Within(target, other); err == nil && holdsFolder && !holdsLink {
				aliases = append(aliases, filepath.Join(link, rest))
			}
		}
	}
	return aliases
}

// underProtectedName passes over the folders in which agents keep checkouts, such as .claude/worktrees. Those are projects like any other.
func underProtectedName(path string) []string {
	names := strings.Split(path, "/")
	for i := range names {
		holdsCheckouts := i+1 < len(names) && names[i+1] == "worktrees"
		if paths.RunByHost.Cover(names[i:i+1]) && !holdsCheckouts {
			return names[i:]
		}
	}
	return nil
}

// insideRepository is for a part of a repository's own folder, such as its hooks. fsd can guard only a whole one.
// A checkout that is kept inside a bare repository is no part of it.
func insideRepository(path string) []string {
	inCheckout := false
	for above := path; above != filepath.Dir(above); above = filepath.Dir(above) {
		if above == path && isRepository(above) {
			return nil
		} else if isRepository(above) {
			if place := namesFrom(above, path); !inCheckout || paths.Fold(place[1]) == "hooks" {
				return place
			}
			return nil
		}
		inCheckout = inCheckout || exists(filepath.Join(above, ".git"))
	}
	return nil
}

func isRepository(folder string) bool {
	has := func(name string) bool { return exists(filepath.Join(folder, name)) }
	return paths.Fold(filepath.Base(folder)) == ".git" || has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
