package fusedev

// The kernel forgets each file that is removed, and waits for no answer. To deal with many of those at a time costs
// far less than to do it between other requests.

// maxForgets bounds what one reader puts off. It passes them all on before it sleeps.
const maxForgets = 64

type forget struct{ node, count uint64 }

func (r *reader) putOffForget(f forget) {
	r.forgets = append(r.forgets, f)
	if len(r.forgets) == maxForgets {
		r.passOnForgets()
	}
}

func (r *reader) passOnForgets() {
	for _, f := range r.forgets {
		r.device.fs.Forget(f.node, f.count)
	}
	r.forgets = r.forgets[:0]
}
