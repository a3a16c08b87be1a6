package survey

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/report"
	"quoll/internal/git"
)

// This file says what has become of a repository's branches, tags, stashes and objects.

// maxCounted bounds the refs of one repository whose commits are counted, since each takes a run of git.
const maxCounted = 100

const stashRef = "refs/stash"

// routineFile matches what any git command leaves in a git directory, and that holds no work.
var routineFile = regexp.MustCompile(`^(worktrees/[^/]+/)?(COMMIT_EDITMSG|ORIG_HEAD|FETCH_HEAD|AUTO_MERGE|info/refs)$`)

// A repositoryChange is one repository, at two times. files are the changes in its git directory.
type repositoryChange struct {
	survey        Survey
	dir           string
	before, after refFiles
	files         []change
}

// refState is what git makes of one set of refFiles.
type refState struct {
	git          git.Git
	branch, head string
	refs         map[string]string
}

// describe returns lines about the history, and the changes to files that those do not account for.
func (r repositoryChange) describe(reader GitReader) (lines []string, others []change, _ error) {
	if len(r.files) == 0 && !r.survey.Incomplete {
		return nil, nil, nil
	}
	objects := filepath.Join(r.survey.folder, r.dir, "objects")
	old, err := readRefs(reader, r.before, objects)
	if err != nil {
		return nil, nil, err
	}
	now, err := readRefs(reader, r.after, objects)
	if err != nil {
		return nil, nil, err
	}
	lines = slices.Concat(
		describeHead(old, now),
		describeRefs(old, now),
		describeStashes(old, now),
		r.describeIndex(old, now),
		r.describeObjects(now),
	)
	for i := range lines {
		if r.dir != ".git" && r.dir != "." {
			lines[i] += ", in " + strings.TrimSuffix(r.dir, "/.git")
		}
		lines[i] = report.Escape(lines[i])
	}
	return lines, slices.DeleteFunc(slices.Clone(r.files), func(c change) bool { return r.accountsFor(c, now) }), nil
}

func (r repositoryChange) accountsFor(c change, now refState) bool {
	name := within(r.dir, c.path)
	logged, isLog := strings.CutPrefix(name, "logs/")
	switch {
	case c.isFolder():
		return c.verb != modified
	case c.verb != deleted && !c.after.mode.IsRegular():
		return false
	case strings.HasPrefix(name, "refs/") && c.verb != deleted:
		return now.refs[name] != "" // Git passes over a file there that is no ref.
	case refFile.MatchString(name):
		return true
	case isObjectFile(name) || routineFile.MatchString(name):
		return true
	case isLog && logged != "HEAD" && now.refs[logged] == "":
		return true // A reflog goes with its ref.
	}
	return (isLog || strings.HasSuffix(name, "/logs/HEAD")) && c.verb != deleted && c.after.size >= c.before.size
}

func isObjectFile(name string) bool {
	return strings.HasPrefix(name, "objects/") && path.Base(name) != "alternates"
}

func readRefs(reader GitReader, files refFiles, objects string) (s refState, err error) {
	if s.git, err = reader.open(files, objects); err != nil {
		return s, err
	}
	if s.branch, s.head, err = s.git.ReadHead(); err != nil {
		return s, err
	}
	// This format needs no object, and the old refs may have lost theirs.
	listing, err := s.git.Pipe("", "for-each-ref", "--format=%(objectname) %(refname)")
	s.refs = map[string]string{}
	for text := range strings.Lines(listing) {
		if id, name, _ := strings.Cut(strings.TrimSuffix(text, "\n"), " "); git.IsID(id) {
			s.refs[name] = id
		}
	}
	return s, err
}

func short(id string) string { return fmt.Sprintf("%.10s", id) }

func refName(ref string) string {
	if name, isBranch := strings.CutPrefix(ref, "refs/heads/"); isBranch {
		return "branch " + name
	}
	if name, isTag := strings.CutPrefix(ref, "refs/tags/"); isTag {
		return "tag " + name
	}
	return ref
}

func (s refState) checkedOut() string {
	if s.branch == "" {
		return "commit " + short(s.head)
	}
	return refName(s.branch)
}

func describeHead(old, now refState) []string {
	if old.checkedOut() == now.checkedOut() {
		return nil
	}
	return []string{line("switched", fmt.Sprintf("to %s, from %s", now.checkedOut(), old.checkedOut()))}
}

// describeRefs gives each old id, with which the user can bring a ref back.
func describeRefs(old, now refState) (lines []string) {
	all := maps.Clone(old.refs)
	maps.Copy(all, now.refs)
	delete(all, stashRef)
	for _, ref := range slices.Sorted(maps.Keys(all)) {
		switch was, is := old.refs[ref], now.refs[ref]; {
		case was == is:
		case was == "":
			lines = append(lines, line(added, fmt.Sprintf("%s, at %s", refName(ref), short(is))))
		case is == "":
			lines = append(lines, line(deleted, fmt.Sprintf("%s, which was at %s", refName(ref), short(was))))
		default:
			lines = append(lines, describeMove(now.git, ref, was, is, len(lines) < maxCounted))
		}
	}
	return lines
}

func describeMove(g git.Git, ref, was, is string, count bool) string {
	text := fmt.Sprintf("%s, from %s to %s", refName(ref), short(was), short(is))
	if !count {
		return line("moved", text)
	}
	var dropped, gained int
	counts, _ := g.Line("rev-list", "--count", "--left-right", was+"..."+is) // Then there is nothing to scan.
	if _, err := fmt.Sscan(counts, &dropped, &gained); err != nil {
		return line("moved", text+": the two cannot be compared")
	}
	if dropped > 0 {
		return line("rewrote", fmt.Sprintf("%s: %s dropped, %d new", text, report.Count(dropped, "commit"), gained))
	}
	return line("moved", text+": "+report.Count(gained, "new commit"))
}

func (s refState) stashes() []string {
	if s.refs[stashRef] == "" {
		return nil
	}
	listing, err := s.git.Pipe("", "rev-list", "--walk-reflogs", stashRef)
	if err != nil || listing == "" {
		return []string{s.refs[stashRef]} // Its commits may have been pruned, and the newest is known all the same.
	}
	return strings.Fields(listing)
}

func describeStashes(old, now refState) (lines []string) {
	were, are := old.stashes(), now.stashes()
	for _, id := range were {
		if !slices.Contains(are, id) {
			lines = append(lines, line(deleted, "stash "+short(id)))
		}
	}
	for _, id := range are {
		if !slices.Contains(were, id) {
			lines = append(lines, line(added, "stash "+short(id)))
		}
	}
	return lines
}

// staged returns what the index has that HEAD does not.
func (s refState) staged(files refFiles) (string, error) {
	tree := s.head
	if tree == "" && files.sha256 {
		tree = git.EmptyTree("sha256")
	} else if tree == "" {
		tree = git.EmptyTree("sha1")
	}
	return s.git.Pipe("", "diff-index", "--cached", "--raw", tree)
}

func (r repositoryChange) describeIndex(old, now refState) []string {
	if !r.before.differ(r.after, "index") {
		return nil
	}
	was, oldErr := old.staged(r.before)
	is, err := now.staged(r.after)
	if oldErr == nil && err == nil && was == is {
		return nil
	}
	return []string{line(modified, "what is staged")}
}

// describeObjects passes over new objects, which the refs account for, and old ones whose size is the same:
// git touches an object when it would write it again.
func (r repositoryChange) describeObjects(now refState) []string {
	removed := 0
	for _, c := range r.files {
		name := within(r.dir, c.path)
		holdsObjects := isObjectFile(name) && !strings.HasPrefix(name, "objects/info/") && !c.isFolder()
		if holdsObjects && c.verb != added && c.before.size != c.after.size {
			removed++
		}
	}
	if removed == 0 {
		return nil
	}
	text := report.Count(removed, "object file")
	if err := now.git.Run("rev-list", "--objects", "--all", "--quiet"); err != nil {
		return []string{line("damaged", "the history, which cannot all be read without "+text+"; run `git fsck`")}
	}
	return []string{line(deleted, text+", as `git gc` does; what no ref reaches may have gone")}
}
