package review

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
	"quoll/schemas/fsdjob"
)

// isProtected reports whether a writable share would refuse or check a change to a file in the layer. Each directory
// on the way counts as holding both the host's entries and the guest's.
func (r Review) isProtected(rules *protect.Rules, path []string, mode uint32) bool {
	location := rules.Root()
	dirs := []int{r.host, r.layer.Upper}
	last := len(path) - 1
	for _, name := range path[:last] {
		location = location.Enter(dirs...).Child(name)
		for i, dir := range dirs {
			dirs[i], _ = tree.Entry{Dir: dir, Name: name}.OpenDir() // It may be on one side only.
			defer tree.Close(dirs[i])
		}
	}
	return location.Enter(dirs...).Child(path[last]).IsProtected(mode & unix.S_IFMT)
}

// ReportProtected sends those changes from a clone that a writable share of the host's directory would refuse or check.
func ReportProtected(
	host int, request fsdjob.Judgement, changes []fsdjob.Change, send func(fsdjob.Change) error,
) error {
	extra, err := paths.ParseGlobs(request.Protect...)
	if err != nil {
		return err
	}
	unprotect, err := paths.ParseGlobs(request.Unprotect...)
	if err != nil {
		return err
	}
	c := cloneChecker{
		rules:      &protect.Rules{Protect: true, ExtraProtected: extra, Unprotect: unprotect},
		host:       host,
		guestSigns: map[string]bool{},
	}
	for _, sign := range request.Signs {
		c.guestSigns[foldPath(strings.Split(sign, "/"))] = true
	}
	for _, change := range changes {
		path, err := tree.Split(change.Path)
		if err != nil {
			return err
		}
		if !c.isProtected(path, change) {
			continue
		}
		if err := send(fsdjob.Change{Path: change.Path, RunByHost: true}); err != nil {
			return err
		}
	}
	return nil
}

func foldPath(path []string) string {
	folded := make([]string, len(path))
	for i, name := range path {
		folded[i] = paths.Fold(name)
	}
	return strings.Join(folded, "/")
}

type cloneChecker struct {
	rules *protect.Rules
	host  int

	// guestSigns has the folded paths in the guest's trees by whose names git knows a git directory.
	guestSigns map[string]bool
}

// isProtected takes each directory on the way for what it will hold: the host's entries and the guest's together.
func (c cloneChecker) isProtected(path []string, change fsdjob.Change) bool {
	location := c.rules.Root()
	dir := c.host
	for depth, name := range path {
		dirPath := slices.Clip(path[:depth])
		onHost := func(name string) bool { return tree.Entry{Dir: dir, Name: name}.Exists() }
		onEither := func(name string) bool { return onHost(name) || c.guestSigns[foldPath(append(dirPath, name))] }
		entered := location.EnterFunc(onEither)

		// The last sign of a git directory would bring to life the config and hooks that are there already.
		becomesRepository := entered.IsRepository() && !location.EnterFunc(onHost).IsRepository()
		if becomesRepository && slices.Contains(paths.RepositorySigns, paths.Fold(name)) && !onHost(name) {
			hasDormantFiles := onHost("config") || onHost("hooks") || onHost("commondir")
			if hasDormantFiles && !c.rules.Unprotect.Cover(path) {
				return true
			}
		}
		location = entered.Child(name)
		dir, _ = tree.Entry{Dir: dir, Name: name}.OpenDir() // The host may have no such directory.
		defer tree.Close(dir)
	}
	return slices.ContainsFunc([]fsdjob.State{change.Before, change.After}, func(s fsdjob.State) bool {
		return s.Mode != 0 && location.IsProtected(s.Mode)
	})
}
