package kernel

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
	"github.com/cavaliergopher/cpio"

	"quoll/internal/readfile"
)

// drivers are what the guest needs before it has a root, each with a text by which to tell that it is built in.
var drivers = [][2]string{
	{"virtio_mmio", "virtio-mmio"}, {"virtio_console", "virtio_console"}, {"virtio_blk", "virtio_blk"}, {"virtio_net", "virtio_net"},
	{"ext4", "EXT4-fs"}, {"overlay", "overlayfs: "}, {"fuse", "fuseblk"},
}

// helpful are loaded at boot too, if the kernel has them.
var helpful = []string{"virtio_pci", "virtio_balloon"}

// vsockDriver is loaded only under a hypervisor whose wires need it.
const vsockDriver = "vmw_vsock_virtio_transport"

// onDemand matches the modules that container engines and VPNs ask for.
var onDemand = regexp.MustCompile(`/kernel/net/(netfilter|ipv4|ipv6|bridge|sched|8021q|xfrm|unix|netlink|packet)/|` +
	`/(veth|tun|dummy|macvlan|ipvlan|vxlan|wireguard|loop|binfmt_misc|squashfs)\.ko`)

type module struct {
	data           []byte
	needs, aliases []string
}

func moduleName(file string) string {
	base, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(base, "-", "_")
}

func (k *Kernel) index(files Files) {
	k.files, k.modules = map[string][]byte{}, map[string]module{}
	for _, driver := range drivers {
		if bytes.Contains(k.Image, []byte(driver[1])) {
			k.files[driver[0]] = nil
		}
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if !strings.Contains(file, "modules/"+k.Release+"/") || !strings.Contains(path.Base(file), ".ko") {
			continue
		} else if k.files[moduleName(file)] = files[file]; onDemand.MatchString(file) {
			k.wanted = append(k.wanted, moduleName(file))
		}
	}
}

// order adds a module to a list, after those that it needs.
func (k *Kernel) order(list []string, name string) (_ []string, err error) {
	if k.files[name] == nil || slices.Contains(list, name) {
		return list, nil
	}
	if _, unpacked := k.modules[name]; !unpacked {
		if k.modules[name], err = readModule(k.files[name]); err != nil {
			return nil, fmt.Errorf("the module %s: %w", name, err)
		}
	}
	for _, need := range k.modules[name].needs {
		if list, err = k.order(list, need); err != nil {
			return nil, err
		}
	}
	return append(list, name), nil
}

func readModule(packed []byte) (m module, _ error) {
	reader, err := decompress(packed)
	if err != nil {
		return m, err
	}
	if m.data, err = readfile.All(reader, "its unpacked form", maxModule); err != nil {
		return m, err
	}
	object, err := elf.NewFile(bytes.NewReader(m.data))
	if err != nil || object.Section(".modinfo") == nil {
		return m, errors.Join(err, errors.New("not a kernel module"))
	}
	info, err := object.Section(".modinfo").Data()
	for field := range strings.SplitSeq(strings.ReplaceAll(string(info), "-", "_"), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			m.needs = strings.Split(list, ",")
		} else if alias, ok := strings.CutPrefix(field, "alias="); ok {
			m.aliases = append(m.aliases, alias)
		}
	}
	return m, err
}

// WriteInitramfs writes an archive of the modules to boot with, and of the guest program, as /init,
// if one is given. Such archives can be joined end to end.
func (k *Kernel) WriteInitramfs(to io.Writer, guest []byte) error {
	names := slices.Clone(helpful)
	for _, driver := range drivers {
		if _, known := k.files[driver[0]]; !known {
			return fmt.Errorf("this kernel has no %s driver\nhint: import its whole package, or a folder with boot/ and lib/modules/", driver[0])
		}
		names = append(names, driver[0])
	}
	var list []string
	var errs []error
	for _, name := range names {
		var err error
		if list, err = k.order(list, name); err != nil {
			return err
		}
	}
	always := len(list)
	list, err := k.order(list, vsockDriver)
	if err != nil {
		return err
	}
	archive := cpio.NewWriter(to)
	add := func(name string, mode cpio.FileMode, data []byte) {
		err := archive.WriteHeader(&cpio.Header{Name: name, Mode: mode, Size: int64(len(data))})
		if err == nil {
			_, err = archive.Write(data)
		}
		errs = append(errs, err)
	}
	if guest != nil {
		add("init", cpio.TypeReg|0o755, guest)
	}
	add("modules", cpio.TypeDir|0o755, nil)
	add("modules/"+k.Release, cpio.TypeDir|0o755, nil)
	add("modules/"+k.Release+"/vsock", cpio.TypeDir|0o755, nil)
	for i, name := range list {
		folder := k.Release
		if i >= always {
			folder += "/vsock"
		}
		add(fmt.Sprintf("modules/%s/%02d-%s.ko", folder, i, name), cpio.TypeReg|0o644, k.modules[name].data)
	}
	return cmp.Or(append(errs, archive.Close())...)
}

// WriteModules writes a disk of the modules that are loaded on demand, and their index. Each line
// of that has a name or a pattern, and then the files to load.
func (k *Kernel) WriteModules(disk *os.File) error {
	var index bytes.Buffer
	files := Files{}
	for _, name := range k.wanted {
		list, err := k.order(nil, name)
		if err != nil {
			return err
		}
		for _, need := range list {
			files[need] = k.modules[need].data
		}
		for _, pattern := range append([]string{name}, k.modules[name].aliases...) {
			fmt.Fprintln(&index, pattern, strings.Join(list, " "))
		}
	}
	files["index"] = index.Bytes()
	var tarball bytes.Buffer
	archive := tar.NewWriter(&tarball)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}) // Close returns the first error.
		_, _ = archive.Write(files[name])
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return tar2ext4.Convert(&tarball, disk)
}
