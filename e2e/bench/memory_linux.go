package main

import "time"

// givingBack compares a VM's memory, a minute after it has read its files, with a fresh one's after the same minute.
func (b *bench) givingBack() error {
	err := sequence(
		b.quoll("create", "reader"), b.quoll("create", "fresh"), b.quoll("start", "reader"),
		b.quoll("exec", "-n", "reader", "sh", "-ec",
			"mkdir /files; for i in $(seq 256); do dd if=/dev/zero of=/files/$i bs=1M count=4 2>/dev/null; done"),
		b.quoll("stop", "reader"), b.quoll("start", "reader"), b.quoll("start", "fresh"),
		b.quoll("exec", "-n", "fresh", "true"),
		b.quoll("exec", "-n", "reader", "sh", "-ec", "cat /files/* >/dev/null"),
	)()
	if err != nil {
		return err
	}
	for _, moment := range []struct {
		work   string
		wait   time.Duration
		target float64
	}{{"memory, just after reading 1 GiB", 0, 0}, {"the same, a minute later", time.Minute, 1.5}} {
		time.Sleep(moment.wait)
		r := row{work: moment.work, peer: "a fresh VM", unit: "MiB", target: moment.target}
		for name, figures := range map[string]*[]float64{"reader": &r.ours, "fresh": &r.theirs} {
			kibibytes, err := b.sum(name, "smaps_rollup", "Pss")
			if err != nil {
				return err
			}
			*figures = []float64{kibibytes / 1024}
		}
		b.rows = append(b.rows, r)
	}
	return b.quoll("rm", "-f", "reader", "fresh")()
}
