package guard

import (
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/rootlock"
	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// MaxVetted bounds a file whose text is checked.
const MaxVetted = 1 << 20

// A Vet judges a change to a file's text.
type Vet func(before, after []byte) error

var checks = map[class]func(before, after string) string{
	gitConfig: checkKeptRoutes, worktreeConfig: checkWorktreeConfig, rebaseList: checkRebaseList, mergeOptions: checkMergeOptions,
	configLock: func(_, _ string) string { return "" }, // Its text is checked when it is moved into place.
}

// vet returns nil for a class whose text is not checked. own says that the file is the guest's own.
func (p Place) vet(c class, own bool) (Vet, error) {
	check := checks[c]
	switch {
	case c == free:
		return nil, nil
	case c == sealed:
		return nil, p.refuse(reasonSealed)
	case c == configLock && !own:
		return nil, p.refuse(reasonLocked)
	case c == gitConfig && own:
		check = checkConfig
	}
	return func(before, after []byte) error {
		if len(before) > MaxVetted || len(after) > MaxVetted {
			return p.refuse("it is too large to be checked")
		} else if reason := check(string(before), string(after)); reason != "" {
			return p.refuse(reason)
		}
		return nil
	}, nil
}

// MayChange judges a change to the contents or the mode of e, which is at p. A Vet, if it returns one,
// must pass the change to the contents. The judgement holds for this request only.
func (p Place) MayChange(e tree.Entry, kind uint32) (Vet, error) {
	c := p.class(kind)
	own := p.isOwn(e, c)
	if own {
		p.rules.authorship.keep(e, c)
	}
	return p.vet(c, own)
}

// MayLink judges each end of a hard link, through the other name of which a guarded file could be written.
func (p Place) MayLink(kind uint32) error {
	if p.class(kind) != free {
		return RefuseLink(p)
	}
	return nil
}

// RefuseLink says why a guarded file gets no hard link.
func RefuseLink(p Place) error { return p.refuse(reasonSealed + ", so it can have no second name") }

// MayRemove judges the removal of e, which is at p.
func (p Place) MayRemove(e tree.Entry, kind uint32) error {
	if err := p.mayUnmakeRepository(e); err != nil {
		return err
	}
	if p.class(kind) == configLock && isLeftOver(e) {
		return nil
	}
	vet, err := p.MayChange(e, kind)
	if vet == nil {
		return err
	}
	text, err := textOf(e)
	if err != nil {
		return err
	}
	return vet(text, nil)
}

// textOf returns enough for a Vet to see if there is too much.
func textOf(e tree.Entry) ([]byte, error) {
	file, _, err := e.Read()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxVetted+1))
}

// MayMake judges a new entry in the folder at p. It may be the last that makes that folder a repository.
func (p Place) MayMake(e tree.Entry, kind uint32) (Vet, error) {
	after, err := p.grown(e)
	if err != nil {
		return nil, err
	}
	place := after.Child(e.Name)
	return place.vet(place.class(kind), true) // It is empty, and each write to it is judged.
}

// grown returns the folder's place as it will be once it holds e, having judged what is in it already.
func (p Place) grown(e tree.Entry) (Place, error) {
	if child := p.Child(e.Name); child.Hidden() {
		return p, child.refuse(paths.ReasonHidden)
	}
	sign := paths.Fold(e.Name)
	if p.IsRepository() || !slices.Contains(paths.RepositorySigns, sign) {
		return p, nil
	}
	after := p.enteredWith(sign, e.Folder)
	if !after.IsRepository() {
		return p, nil
	}
	if (tree.Entry{Folder: e.Folder, Name: ".git"}).Exists() && p.Child(".git").class(tree.File) != free {
		return p, p.Child(e.Name).refuse("it would make a checkout a repository, which git would use in place of a damaged .git")
	}
	return after, tree.Each(e.Folder, func(other tree.Entry) error { return audit(other, p.Child(other.Name), after.Child(other.Name)) })
}

// MayMove judges a rename of from, in the folder at p, to an entry in the folder at into.
func (p Place) MayMove(from tree.Entry, into Place, to tree.Entry) error {
	if !p.rules.Protect && len(p.rules.Hide) == 0 {
		return nil
	}
	moved, err := from.Stat()
	if err != nil {
		return err
	}
	after, err := into.grown(to)
	if err != nil {
		return err
	}
	source, target := p.Child(from.Name), after.Child(to.Name)
	if p.rules.Inner.LeadThrough(source.Path) {
		return unix.EBUSY
	} else if err := source.MayRemove(from, moved.Kind()); err != nil {
		return err
	}
	own := target.class(moved.Kind()) == gitConfig && target.isOwn(to, gitConfig)
	var before []byte
	if replaced, absent := to.Stat(); absent == nil {
		vet, err := target.MayChange(to, replaced.Kind())
		if vet != nil && moved.Kind() == tree.File {
			before, err = textOf(to)
		} else if vet != nil {
			err = target.MayRemove(to, tree.File)
		}
		if err != nil {
			return err
		}
	}
	if moved.Kind() == tree.Folder {
		return audit(from, source, target)
	}
	if err := target.admit(from, moved, before, own); err != nil {
		return err
	}
	p.rules.authorship.forget(moved.ID())
	if own {
		p.rules.authorship.keep(from, gitConfig)
	}
	return nil
}

// audit judges e, and all that is in it, as coming from one place to another.
func audit(e tree.Entry, from, to Place) error {
	stat, err := e.Stat()
	if err != nil {
		return err
	}
	kind, moves := stat.Kind(), !slices.Equal(from.Path, to.Path)
	switch {
	case from.Hidden() != to.Hidden():
		return from.refuse(paths.ReasonHidingMoves)
	case moves && from.last() == ".git" && kind != tree.Folder && from.class(kind) != free:
		return from.refuse(reasonPinned)
	case from.class(kind) != to.class(kind):
		if err := from.MayRemove(e, kind); err != nil {
			return err
		}
		// A config that comes from an unguarded place is one that the guest could write as it liked.
		own := to.class(kind) == gitConfig
		if err := to.admit(e, stat, nil, own); err != nil {
			return err
		}
		if own {
			to.rules.authorship.add(stat, gitConfig)
		}
	}
	if kind != tree.Folder {
		return nil
	} else if len(from.Path) > tree.MaxDepth {
		return from.refuse("it lies too deep to be checked")
	}
	fd, err := e.Enter()
	if err != nil {
		return err
	}
	defer tree.Close(fd)
	if err := from.MayDisturb(fd); err != nil {
		return err
	}
	from, to = from.Entered(fd), to.Entered(fd)
	if moves && from.IsRepository() {
		if err := from.mayDisplace(fd); err != nil {
			return err
		}
	}
	return tree.Each(fd, func(inner tree.Entry) error {
		if err := audit(inner, from.Child(inner.Name), to.Child(inner.Name)); !tree.Missing(err) { // The host may be deleting.
			return err
		}
		return nil
	})
}

// MayDisturb judges giving the open folder at p another place, or making it unreadable. If it is a share's root,
// its own fsd would not know of the first, and no other could lock it after the second.
func (p Place) MayDisturb(folder int) error {
	if !p.rules.Protect {
		return nil
	}
	isRoot, err := rootlock.IsRoot(folder)
	if isRoot {
		return p.refuse(paths.ReasonShareRoot)
	}
	return err
}

// admit judges a file of the guest's making as it comes to p, in place of one with that text.
func (p Place) admit(e tree.Entry, stat *tree.Stat, before []byte, own bool) error {
	vet, err := p.vet(p.class(stat.Kind()), own)
	if vet == nil {
		return err
	} else if stat.Nlink > 1 {
		return RefuseLink(p)
	}
	text, err := textOf(e)
	if err != nil {
		return err
	}
	return vet(before, text)
}
