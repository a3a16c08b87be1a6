package unpack

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"quoll/internal/kernel"
	"quoll/internal/readfile"
)

// requiredDrivers are what the guest needs before it has a root. An image that has the driver built in holds the text.
var requiredDrivers = []struct{ name, builtInText string }{
	{"virtio_mmio", "virtio-mmio"},
	{"virtio_console", "virtio_console"},
	{"virtio_blk", "virtio_blk"},
	{"virtio_net", "virtio_net"},
	{"ext4", "EXT4-fs"},
	{"overlay", "overlayfs: "},
	{"fuse", "fuseblk"},
}

// optionalDrivers are loaded at boot too, if the kernel has them.
var optionalDrivers = []string{"virtio_pci", "virtio_balloon"}

// vsockDriver is loaded only under a hypervisor that reaches the guest by vsock.
const vsockDriver = "vmw_vsock_virtio_transport"

// onDemandPath matches the files of the modules that container engines and VPNs ask for.
var onDemandPath = regexp.MustCompile(
	`/kernel/net/(netfilter|ipv4|ipv6|bridge|sched|8021q|xfrm|unix|netlink|packet)/|` +
		`/(veth|tun|dummy|macvlan|ipvlan|vxlan|wireguard|loop|binfmt_misc|squashfs)\.ko`)

type module struct {
	data         []byte
	dependencies []string
	aliases      []string
}

// AddModules takes the modules of this kernel's release from files, and ignores all else.
func (k *Kernel) AddModules(files Files) {
	k.HasModules = true
	for _, file := range slices.Sorted(maps.Keys(files)) {
		base, _, isModule := strings.Cut(path.Base(file), ".ko")
		if !isModule || !strings.Contains(file, "modules/"+k.Release+"/") {
			continue
		}
		name := strings.ReplaceAll(base, "-", "_")
		k.packed[name] = files[file]
		if onDemandPath.MatchString(file) {
			k.onDemand = append(k.onDemand, name)
		}
	}
}

// MissingDriver returns the name of a driver that a guest cannot boot without and this kernel lacks, or "".
func (k *Kernel) MissingDriver() string {
	for _, driver := range requiredDrivers {
		if _, found := k.packed[driver.name]; !found {
			return driver.name
		}
	}
	return ""
}

// maxDependencyDepth is far more than any module needs. It ends the search if modules depend on each other in a circle.
const maxDependencyDepth = 64

// appendInLoadOrder adds a module to a list, after those that it depends on. It skips one that is built in or absent.
func (k *Kernel) appendInLoadOrder(list []string, name string) ([]string, error) {
	return k.appendDependency(list, name, 0)
}

func (k *Kernel) appendDependency(list []string, name string, depth int) ([]string, error) {
	if k.packed[name] == nil || slices.Contains(list, name) {
		return list, nil
	}
	if depth > maxDependencyDepth {
		return nil, fmt.Errorf("the module %s has a chain of over %d dependencies", name, maxDependencyDepth)
	}
	m, err := k.module(name)
	if err != nil {
		return nil, fmt.Errorf("the module %s: %w", name, err)
	}
	for _, dependency := range m.dependencies {
		list, err = k.appendDependency(list, dependency, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return append(list, name), nil
}

// module unpacks a module the first time that it is asked for.
func (k *Kernel) module(name string) (module, error) {
	if m, found := k.modules[name]; found {
		return m, nil
	}
	m, err := readModule(k.packed[name])
	if err != nil {
		return module{}, err
	}
	k.modules[name] = m
	return m, nil
}

func readModule(packed []byte) (module, error) {
	reader, err := decompress(packed)
	if err != nil {
		return module{}, err
	}
	data, err := readfile.All(reader, "its unpacked form", kernel.MaxModule)
	if err != nil {
		return module{}, err
	}
	object, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || object.Section(".modinfo") == nil {
		return module{}, errors.Join(err, errors.New("not a kernel module"))
	}
	info, err := object.Section(".modinfo").Data()
	if err != nil {
		return module{}, err
	}
	m := module{data: data}
	for field := range strings.SplitSeq(strings.ReplaceAll(string(info), "-", "_"), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			m.dependencies = strings.Split(list, ",")
		}
		if alias, ok := strings.CutPrefix(field, "alias="); ok {
			m.aliases = append(m.aliases, alias)
		}
	}
	return m, nil
}
