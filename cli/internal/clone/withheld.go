package clone

import (
	"context"
	"path"
	"strings"

	"quoll/cli/internal/clone/internal/filefilter"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/config"
)

// Withholder returns a test for the paths that stay out of any copy of a directory that an agent may come to read:
// git's own files, what git ignores, what is hidden, and untracked files that commonly hold keys. Each path is relative
// to the directory. Below one that stays out, the test says nothing.
func Withholder(ctx context.Context, dir string, s config.Spec) (func(name string) bool, error) {
	share := config.Share{Host: dir, Guest: dir}
	filter, err := filefilter.New(share.Globs(s.Hide), share.Globs(s.Include))
	if err != nil {
		return nil, err
	}
	exceptions, err := FindExceptions(ctx, share, s)
	if err != nil {
		return nil, err
	}
	ignored, err := listIgnored(ctx, dir)
	if err != nil {
		return nil, err
	}
	withheld := map[string]bool{}
	for _, name := range exceptions.Withheld {
		withheld[name] = true
	}
	for _, name := range ignored {
		name = strings.TrimSuffix(name, "/")
		withheld[name] = !filter.Includes(name)
	}
	return func(name string) bool { return withheld[name] || path.Base(name) == ".git" || filter.Hides(name) }, nil
}

// listIgnored returns nothing unless the directory is the top of a repository.
func listIgnored(ctx context.Context, dir string) ([]string, error) {
	if top, _ := Find(dir); top != dir { // It may be in none.
		return nil, nil
	}
	repository, err := hostrepo.Open(ctx, dir, "")
	if err != nil {
		return nil, err
	}
	return repository.Fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
}
