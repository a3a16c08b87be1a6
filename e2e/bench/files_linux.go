package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"quoll/e2e/internal/workload"
)

// commitSources makes a repository of real files, with git's default settings, that are old enough for git to trust
// their times.
func (b *bench) commitSources(dir string, count int) error {
	if err := workload.CopySources(b.sources, b.path(dir), count); err != nil {
		return err
	}
	return b.program("sh", "-ec", `cd $0
		find . -type f -exec touch -d '1 hour ago' {} +
		git init -q
		git add .
		git -c gc.auto=0 -c user.name=B -c user.email=b@example.test commit -qm tree
		git repack -adq
		cp .git/index .git/host-index`, dir)()
}

func (b *bench) statuses() error {
	peer, err := b.peerVM()
	if err != nil {
		return err
	}
	for _, count := range []int{5_000, 50_000} {
		name := fmt.Sprint("repo", count)
		if err := b.commitSources("share/"+name, count); err != nil {
			return err
		}
		status := `test -z "$(git -C ` + name + ` status --porcelain)"`
		warm := comparison{
			work:   fmt.Sprint("warm git status, ", count, " files"),
			ours:   timed(b.inGuest("/share", status)),
			peers:  []side{{"the guest's disk", timed(b.inGuest("/root", status))}},
			target: 1.3,
		}
		if count == 5_000 && peer.virtiofsd {
			if err := b.firstStatus(peer, name, count, status); err != nil {
				return err
			}
			warm.beside = []side{{"virtiofsd", timed(peer.sh("/share", status))}}
		}
		prepare := sequence(
			b.program("tar", "-cf", "share/"+name+".tar", "-C", "share", name),
			b.inGuest("/root", "tar -xf /share/"+name+".tar"),
			b.inGuest("/root", status).times(2),
			b.inGuest("/share", status).times(2),
		)
		if err := prepare(); err != nil {
			return err
		}
		if err := b.compare(warm); err != nil {
			return err
		}
	}
	return b.inGuest("/", dropCaches)()
}

const dropCaches = "sync; echo 3 >/proc/sys/vm/drop_caches; git --version"

// firstStatus starts each round with empty caches in the guest, and with the index that the host's git has written.
func (b *bench) firstStatus(peer *peerVM, name string, count int, status string) error {
	if err := b.commitSources("peer-share/"+name, count); err != nil {
		return err
	}
	// The floor has no contents to give, so its repository's own directory is on the disk.
	const onFloor = `test -z "$(git --git-dir /root/floor.git --work-tree . \
		-c core.checkStat=minimal status --porcelain)"`
	fillFloor := fmt.Sprintf(`cd %s; cp -r .git /root/floor.git; mkdir /null/repo
		tar -c --exclude .git . | tar -xC /null/repo`, name)
	if err := sequence(peer.startFloor(), peer.sh("/share", fillFloor))(); err != nil {
		return err
	}
	hostIndex := func(share string) job {
		return b.program("sh", "-ec", "cd $0/.git; cp host-index new; mv new index", share+"/"+name)
	}
	forget := sequence(hostIndex("share"), b.inGuest("/", dropCaches))
	err := b.compare(comparison{
		work: fmt.Sprint("the first git status, ", count, " files"),
		ours: timed(b.inGuest("/share", status), forget),
		peers: []side{
			{"virtiofsd", timed(peer.sh("/share", status), hostIndex("peer-share"), peer.sh("/", dropCaches))},
		},
		beside: []side{{floorName, timed(peer.sh("/null/repo", onFloor), peer.sh("/", dropCaches))}},
		target: 1,
	})
	if err != nil {
		return err
	}
	return sequence(forget, b.countRequests("the first git status", count, status))()
}

// countRequests adds a row with what a script costs for each of its files.
func (b *bench) countRequests(work string, files int, script string) job {
	return func() error {
		counts, err := b.output(b.quollPath(), "exec", "-n", "-w", "/share", "kept",
			"probe", "requests", "/share", fmt.Sprint(files), script)
		b.rows = append(b.rows, row{work: work + ", for each file", note: string(counts)})
		return err
	}
}

// countFloorRequests is countRequests for the floor. Another script comes before.
func (b *bench) countFloorRequests(peer *peerVM, work string, files int, before, script string) job {
	return func() error {
		count := fmt.Sprintf("%s; probe requests /null %d '%s' >/share/counts", before, files, script)
		if err := peer.sh("/null", count)(); err != nil {
			return err
		}
		counts, err := os.ReadFile(b.path("peer-share/counts"))
		b.rows = append(b.rows, row{work: work + ", for each file, with " + floorName, note: string(counts)})
		return err
	}
}

const floorName = "a server and a host that do nothing"

// startFloor mounts the probe's nullfs at /null, unless it has already. That lasts as long as the peer.
func (p *peerVM) startFloor() job {
	return p.sh("/", `test ! -d /null || exit 0
		mkdir /null
		port=$(grep -lx echo /sys/class/virtio-ports/*/name)
		probe nullfs /null /dev/$(basename ${port%/name}) >/dev/null 2>&1 &
		until grep -q ' /null ' /proc/mounts; do sleep 0.1; done`)
}

// timedInGuest measures a script by the guest's clock. So it leaves out how a command gets there, for which the peers
// have no program on the host.
func timedInGuest(output func(script string) ([]byte, error), before, script string) measure {
	const timer = `began=$(date +%%s%%N); { %s; } >/dev/null 2>&1; echo $(($(date +%%s%%N) - began))`
	return func() (float64, error) {
		if _, err := output(before); err != nil {
			return 0, err
		}
		printed, err := output(fmt.Sprintf(timer, script))
		if err != nil {
			return 0, err
		}
		nanoseconds, err := strconv.ParseFloat(strings.TrimSpace(string(printed)), 64)
		return nanoseconds / 1e9, err
	}
}

func (b *bench) files() error {
	const treeFiles, largeMiB = 1000, 64
	peer, err := b.peerVM()
	if err != nil {
		return err
	}
	if !peer.virtiofsd {
		return fmt.Errorf("virtiofsd: %w", exec.ErrNotFound)
	}
	if err := workload.WriteTree(b.path("tree"), treeFiles, 6000); err != nil {
		return err
	}
	distribute := sequence(
		b.program("sh", "-ec", "tar -cf share/tree.tar tree; cp share/tree.tar peer-share"),
		b.inGuest("/share", "cp tree.tar /root"),
		peer.sh("/share", "cp tree.tar /root"),
	)
	if err := distribute(); err != nil {
		return err
	}
	if err := sequence(b.inGuest("/share", "mkdir private"), peer.startFloor())(); err != nil {
		return err
	}
	in := func(dir, before, script string) measure {
		return timedInGuest(func(script string) ([]byte, error) {
			return b.output(b.quollPath(), "exec", "-n", "-w", dir, "kept", "sh", "-ec", script)
		}, before, script)
	}
	inPeer := func(dir, before, script string) measure {
		output := func(script string) ([]byte, error) { return peer.output(dir, script, nil) }
		return timedInGuest(output, before, script)
	}
	shared := func(work string, target float64, before, script string) comparison {
		return comparison{
			work: work, target: target, ours: in("/share", before, script),
			peers:  []side{{"virtiofsd", inPeer("/share", before, script)}},
			beside: []side{{floorName, inPeer("/null", before, script)}},
		}
	}
	private := func(work, before, script string) comparison {
		return comparison{
			work: work + " in a private folder", target: 1.1, ours: in("/share/private", before, script),
			peers: []side{{"the guest's disk", in("/root", before, script)}},
		}
	}
	const unpack, remove = "tar -xf /root/tree.tar", "rm -rf tree"
	const plainUnpack = unpack + " --no-same-owner --no-same-permissions"
	const ensureUnpacked = "test -d tree || " + unpack
	unpacking, deleting := fmt.Sprint("unpack ", treeFiles, " files"), fmt.Sprint("delete ", treeFiles, " files")
	err = b.compare(
		shared(unpacking, 1.5, remove, unpack),
		shared(deleting, 1.5, ensureUnpacked, remove),
		comparison{
			work:  deleting + ", with exec and its list of changed files",
			ours:  timed(b.inGuest("/share", remove), b.inGuest("/share", ensureUnpacked)),
			peers: []side{{"the work alone", in("/share", ensureUnpacked, remove)}},
		},
		shared(fmt.Sprint("write ", largeMiB, " MiB"), 1, "rm -f large",
			fmt.Sprintf("dd if=/dev/zero of=large bs=1M count=%d conv=fsync", largeMiB)),
		shared(fmt.Sprint("read ", largeMiB, " MiB"), 1, "echo 1 >/proc/sys/vm/drop_caches; dd count=0 </dev/null",
			"dd if=large of=/dev/null bs=1M"),
		private(unpacking, remove+"; sync", unpack),
		private(deleting, ensureUnpacked+"; sync", remove),
	)
	if err != nil {
		return err
	}
	return sequence(
		b.countRequests("unpack", treeFiles, unpack),
		b.countRequests("delete", treeFiles, remove),
		b.countRequests("unpack without owners and modes", treeFiles, plainUnpack),
		b.countFloorRequests(peer, "unpack without owners and modes", treeFiles, remove, plainUnpack),
		b.inGuest("/share", remove),
	)()
}
