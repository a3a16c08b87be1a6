package e2e

const server = "fsd/internal/share/server.go"

const receive, publish, repository = "cli/internal/clone/receive.go", "cli/internal/clone/publish.go", "cli/internal/clone/repository.go"

const shown = "cli/internal/review/shown.go"

// With these, an apply's moves follow links.
var (
	opensLinks = edit{"cli", "cli/internal/boot/shares.go", "unix.O_DIRECTORY|unix.O_NOFOLLOW|", "unix.O_DIRECTORY|"}
	flushLinks = edit{"cli", "cli/internal/staging/entry.go", "unix.O_RDONLY|unix.O_NOFOLLOW|", "unix.O_RDONLY|"}
	statsLinks = edit{"cli", "cli/internal/staging/entry.go", "lstat(path); found && isDir", `lstat(path + "/."); found && isDir`}
)

func anyName(program string) edit {
	return edit{program, "fsd/internal/tree/tree.go", `name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00")`, `name == ""`}
}

func followsLinks(program string) edit {
	return edit{program, "fsd/internal/tree/tree.go", "flags|unix.O_NOFOLLOW|", "flags|"}
}

var fileGuards = []guard{
	{"read-only volumes", "other-disks", []edit{
		{"cli", "cli/internal/store/volume.go", "os.O_RDONLY, syscall.LOCK_SH", "os.O_RDWR, syscall.LOCK_SH"}, {"vmmd", "vmmd/internal/qemu/args.go", "if disk.ReadOnly {", `if disk.ReadOnly && disk.Serial[0] != 'v' {`},
	}},
	{"fsd's names and its jail", "share-links", []edit{noLandlock, noRoot, anyName("fsd")}},
	{"read-only shares and the jail", "read-only-share", []edit{noLandlock, noRoot, {"fsd", server, "changes(request) && !n.root.Writable", "false"}}},
	{"protection", "protected-paths", []edit{{"fsd", "fsd/main.go", "Protect: writable", "Protect: false"}}},
	{"protected roots", "protected-roots", []edit{{"cli", "cli/internal/boot/shares.go", "rootGlobs(share, redirects, s.Unprotect)...", "[]string{}..."}}},
	{"a repository's remotes", "git-remotes", []edit{{"fsd", "fsd/internal/guard/changes.go", "gitConfig: checkKeptRoutes", "gitConfig: checkConfig"}}},
	{"a repository's place", "git-remotes", []edit{{"fsd", "fsd/internal/guard/changes.go", "moves && from.IsRepository()", "false"}}},
	{"the host's config.lock", "git-remotes", []edit{{"fsd", "fsd/internal/guard/changes.go", "c == configLock && !own", "false"}}},
	{"open files that have moved", "moved-files", []edit{{"fsd", "fsd/internal/share/whereabouts.go", "if !n.root.Rules.Protect {", "if true {"}}},
	{"a file's other names", "moved-files", []edit{{"fsd", "fsd/internal/share/hardlinks.go", "stat.Nlink <= 1 {\n\t\tn.links", "true {\n\t\tn.links"}}},
	{"other VMs' roots", "other-writers", []edit{{"fsd", "fsd/internal/guard/changes.go", "if isRoot {", "if isRoot && false {"}}},
	{"taking turns", "other-writers", []edit{{"fsd", "fsd/internal/rootlock/rootlock.go", "err != nil || !contended", "err != nil || !contended || true"}}},
	{"hiding", "protected-paths", []edit{{"fsd", "fsd/main.go", "s.Hide...", ""}}},
	{"cp's links", "cp-links", []edit{{"cli", "cli/internal/transfer/host.go", "spec.Within(share, next); return inside", "spec.Within(share, next); return !inside && inside"}}},
	{"a review's links and its jail", "apply-links", []edit{noLandlock, noRoot, noSeccomp, followsLinks("fsd/job")}},
	{"links on a move's way", "apply-links", []edit{opensLinks, flushLinks, statsLinks}},
	{"changes since the diff", "apply-unseen", []edit{{"cli", shown, "if len(differing) == 0 {", "if true {"}}},
	{"a review's files that were not shown", "apply-unseen", []edit{{"cli", shown, "if len(unseen) > 0 {", "if false {"}}},
	{"unpacking and its jail", "cp-archives", []edit{noLandlock, noRoot, noSeccomp, followsLinks("fsd/job")}},
	{"fsck's rules", "clone-packs", []edit{
		{"cli", receive, `"--fsck-objects", `, ""}, {"cli", publish, `"-q", "--strict"}`, `"-q"}`},
	}},
	{"look-alikes of .git", "clone-packs", []edit{{"cli", receive, `case paths.Fold(names[len(names)-1]) == ".git":`, "case false:"}}},
	{"a checkpoint's paths", "clone-packs", []edit{{"cli", receive, "case count > maxChangedPaths:", "case false:"}}},
	{"a checkpoint's depth", "clone-packs", []edit{{"cli", receive, " || len(names) > maxPathDepth:", ":"}}},
	{"a checkpoint's size", "clone-packs", []edit{{"cli", receive, "if size > maxChangedBytes {", "if false {"}}},
	{"the names of refs", "clone-packs", []edit{{"cli", publish, "refs[ref], taken[", `refs["refs/"+kind+"/"+strings.ReplaceAll(name, "..", "x")], taken[`}}},
	{"the user's hooks", "clone-apply", []edit{{"cli", repository, `"-c", "core.hooksPath=/dev/null", `, ""}}},
	{"the user's monitor", "clone-apply", []edit{{"cli", repository, `"-c", "core.fsmonitor=false", `, ""}}},
	{"filters in the project", "clone-apply", []edit{{"cli", repository, "len(programs) > 0 {", "len(programs) < 0 {"}}},
	{"links on an apply's way", "clone-apply", []edit{opensLinks, flushLinks, statsLinks, {"cli", "internal/git/worktree.go", "} else if !info.IsDir() {", "} else if info == nil {"}}},
	{"files that were not shown", "clone-apply", []edit{{"cli", "cli/internal/clone/apply.go", "if len(unseen) > 0 {", "if false {"}}},
}
