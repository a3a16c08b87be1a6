package publish

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
)

// maxRefs bounds the refs that a guest can have Quoll write in the user's repositories, over the clone's life.
const maxRefs = 1000

var (
	unsafeInRef = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
	// invalidDots matches what git refuses in a ref, of all that a VM's name may have.
	invalidDots = regexp.MustCompile(`\.\.|\.$|\.lock$`)
)

// refComponent returns a VM's name in a form that git takes in a ref.
func refComponent(vm string) string {
	if invalidDots.MatchString(vm) {
		return strings.ReplaceAll(vm, ".", "-")
	}
	return vm
}

// BranchRef returns the full name of the branch for a VM's work.
func BranchRef(vm string) string { return hostrepo.BranchPrefix + refComponent(vm) }

// PrivateRef returns the full name of one of a VM's other refs.
func PrivateRef(vm, name string) string { return path.Join("refs/quoll", refComponent(vm), name) }

// refSet gives safe and distinct refs to commits whose names a guest chose.
type refSet struct {
	vm   string
	refs map[string]string
	// takenInLowerCase is for the file systems that ignore case.
	takenInLowerCase map[string]bool
}

func (r refSet) add(kind, name, id string) {
	safe := fmt.Sprintf("%.80s", unsafeInRef.ReplaceAllString(name, "-"))
	safe = cmp.Or(strings.Trim(safe, "-"), "unnamed")
	//guard:names-of-refs "refs/" + $1 + "/" + strings.ReplaceAll($2, "..", "x") + $[:0]
	ref := PrivateRef(r.vm, path.Join(kind, safe))
	if r.takenInLowerCase[strings.ToLower(ref)] {
		ref += fmt.Sprintf("-%.4x", sha256.Sum256([]byte(name)))
	}
	r.refs[ref] = id
	r.takenInLowerCase[strings.ToLower(ref)] = true
}

// hasWritten reports whether this clone has ever written a ref of the repository at a path.
func hasWritten(s *checkpoint.Store, repository, ref string) bool {
	return s.Record.Refs[checkpoint.RefKey(repository, ref)] != nil
}

// SetRef points a ref at a commit, and returns the ref's name. It never moves a ref that the user has made, moved or
// checked out, but takes the first free one of WANTED+2, WANTED+3 and so on. The caller must save the record.
func SetRef(s *checkpoint.Store, repo *hostrepo.Repository, wanted, id string) (string, error) {
	for n := 1; ; n++ {
		ref := wanted
		if n > 1 {
			ref = fmt.Sprint(wanted, "+", n)
		}
		current, err := repo.Resolve(ref)
		if err != nil {
			return "", err
		}
		isOurs := slices.Contains(s.Record.Refs[checkpoint.RefKey(repo.Path, ref)], current)
		if isOurs && current == id {
			return ref, nil
		}
		isNew := !hasWritten(s, repo.Path, ref)
		// An earlier VM of this name may have left a branch that has since been merged.
		isLeftover := current != "" && isNew && repo.Reaches("HEAD", current)
		isFree := current == "" || isOurs || isLeftover
		if !isFree || repo.IsCheckedOut(ref) {
			continue
		}
		if isNew && len(s.Record.Refs) >= maxRefs && wanted != BranchRef(s.Name) {
			return "", fmt.Errorf("it has over %d branches, tags and stashes of its own", maxRefs)
		}
		if err := moveRef(s, repo, ref, current, id); err != nil {
			return "", err
		}
		return ref, nil
	}
}

// moveRef records both ids before it moves the ref, so that after a crash the ref is known as ours with either.
func moveRef(s *checkpoint.Store, repo *hostrepo.Repository, ref, from, to string) error {
	key := checkpoint.RefKey(repo.Path, ref)
	if s.Record.Refs == nil {
		s.Record.Refs = map[string][]string{}
	}
	s.Record.Refs[key] = []string{cmp.Or(from, to), to}
	if err := s.Save(); err != nil {
		return err
	}
	message := "quoll: the work of " + s.Name
	if err := repo.Run("update-ref", "--create-reflog", "--no-deref", "-m", message, ref, to, from); err != nil {
		return err
	}
	s.Record.Refs[key] = []string{to}
	return nil
}
