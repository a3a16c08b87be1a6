package guard

import (
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/policies/paths"
)

// MaxVetted bounds a file whose text is checked.
const MaxVetted = 1 << 20

// A Vet judges a change to a file's text.
type Vet func(before, after []byte) error

var checks = map[class]func(before, after string) string{gitConfig: checkConfig, rebaseList: checkRebaseList, mergeOptions: checkMergeOptions}

// vet returns nil for a class whose text is not checked.
func (p Place) vet(c class) Vet {
	check := checks[c]
	if check == nil {
		return nil
	}
	return func(before, after []byte) error {
		if len(before) > MaxVetted || len(after) > MaxVetted {
			return p.refuse("it is too large to be checked")
		} else if reason := check(string(before), string(after)); reason != "" {
			return p.refuse(reason)
		}
		return nil
	}
}

// MayChange judges a change to the contents or the mode of what is at p. A Vet, if it returns one,
// must pass each change to the contents.
func (p Place) MayChange(kind uint32) (Vet, error) {
	c := p.class(kind)
	if c == sealed {
		return nil, p.refuse(reasonSealed)
	}
	return p.vet(c), nil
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
	vet, err := p.MayChange(kind)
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

// A Revoke is told of each file whose text has just been checked. What is open on it must write no more.
type Revoke func(*tree.Stat)

// MayMake judges a new entry in the folder at p. It may be the last that makes that folder a repository.
func (p Place) MayMake(e tree.Entry, kind uint32, revoke Revoke) (Vet, error) {
	after, err := p.grown(e, revoke)
	if err != nil {
		return nil, err
	}
	return after.Child(e.Name).MayChange(kind)
}

// grown returns the folder's place as it will be once it holds e, having judged what is in it already.
func (p Place) grown(e tree.Entry, revoke Revoke) (Place, error) {
	if child := p.Child(e.Name); child.Hidden() {
		return p, child.refuse("it is hidden")
	}
	sign := paths.Fold(e.Name)
	if p.IsRepository() || !slices.Contains(paths.RepositorySigns, sign) {
		return p, nil
	}
	after := p.enteredWith(sign, e.Folder)
	if !after.IsRepository() {
		return p, nil
	}
	return after, tree.Each(e.Folder, func(other tree.Entry) error { return revoke.audit(other, p.Child(other.Name), after.Child(other.Name)) })
}

// MayMove judges a rename of from, in the folder at p, to an entry in the folder at into.
func (p Place) MayMove(from tree.Entry, into Place, to tree.Entry, revoke Revoke) error {
	if !p.rules.Protect && len(p.rules.Hide) == 0 {
		return nil
	}
	moved, err := from.Stat()
	if err != nil {
		return err
	}
	after, err := into.grown(to, revoke)
	if err != nil {
		return err
	}
	source, target := p.Child(from.Name), after.Child(to.Name)
	if p.rules.Inner.LeadThrough(source.Path) {
		return unix.EBUSY
	} else if err := source.MayRemove(from, moved.Kind()); err != nil {
		return err
	}
	var before []byte
	if replaced, absent := to.Stat(); absent == nil {
		vet, err := target.MayChange(replaced.Kind())
		if vet != nil && moved.Kind() == tree.File {
			before, err = textOf(to)
		} else if vet != nil {
			err = target.MayRemove(to, tree.File)
		}
		if err != nil {
			return err
		}
	}
	if moved.Kind() != tree.Folder {
		return revoke.admit(from, moved, target, before)
	}
	return revoke.audit(from, source, target)
}

// audit judges e, and all that is in it, as coming from one place to another.
func (r Revoke) audit(e tree.Entry, from, to Place) error {
	stat, err := e.Stat()
	if err != nil {
		return err
	}
	switch kind := stat.Kind(); {
	case from.Hidden() != to.Hidden():
		return from.refuse("moving a folder above it would change whether it is hidden")
	case from.class(kind) != to.class(kind):
		if err := from.MayRemove(e, kind); err != nil {
			return err
		} else if err := r.admit(e, stat, to, nil); err != nil {
			return err
		}
	}
	if stat.Kind() != tree.Folder {
		return nil
	} else if len(from.Path) > tree.MaxDepth {
		return from.refuse("it lies too deep to be checked")
	}
	fd, err := e.Enter()
	if err != nil {
		return err
	}
	defer tree.Close(fd)
	from, to = from.Entered(fd), to.Entered(fd)
	return tree.Each(fd, func(inner tree.Entry) error {
		if err := r.audit(inner, from.Child(inner.Name), to.Child(inner.Name)); !tree.Missing(err) { // The host may be deleting.
			return err
		}
		return nil
	})
}

// admit judges a file of the guest's making as it comes to a place.
func (r Revoke) admit(e tree.Entry, stat *tree.Stat, to Place, before []byte) error {
	vet, err := to.MayChange(stat.Kind())
	if vet == nil {
		return err
	} else if stat.Nlink > 1 {
		return RefuseLink(to)
	}
	text, err := textOf(e)
	if err == nil {
		err = vet(before, text)
	}
	if err == nil {
		r(stat)
	}
	return err
}
