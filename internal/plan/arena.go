package plan

import "thimble/internal/graph"

// arenas lays values out. A value takes the place of a dead one of the same shape, from either graph, since
// only one graph runs at a time.
type arenas struct {
	plan *Plan
	free map[pool][]int
}

type pool struct {
	device int
	shape  graph.Shape
}

// access is what one copy or node reads and writes.
type access struct {
	reads []Site
	write Site
}

func newArenas(p *Plan) *arenas { return &arenas{plan: p, free: map[pool][]int{}} }

func (a *arenas) assign(s *Schedule) {
	kept := map[Site]bool{}
	for _, end := range []Site{s.Input, s.Hidden, s.Logits} {
		if end.Value != graph.None && !kept[end] {
			s.Offsets[end], kept[end] = a.grow(pool{end.Device, s.Shapes[end.Value]}), true
		}
	}
	accesses := s.accesses()
	lastUse := map[Site]int{}
	for i, access := range accesses {
		for _, site := range append(access.reads, access.write) {
			lastUse[site] = i
		}
	}
	for i, access := range accesses {
		if site := access.write; site.Value != graph.None && !kept[site] {
			s.Offsets[site] = a.take(pool{site.Device, s.Shapes[site.Value]})
		}
		for _, site := range append(access.reads, access.write) {
			if site.Value != graph.None && !kept[site] && lastUse[site] == i {
				key := pool{site.Device, s.Shapes[site.Value]}
				a.free[key] = append(a.free[key], s.Offsets[site])
				lastUse[site] = -1 // a node may read it twice
			}
		}
	}
}

// take prefers the place that was freed last, which is the likeliest to be in a cache.
func (a *arenas) take(key pool) int {
	free := a.free[key]
	if len(free) == 0 {
		return a.grow(key)
	}
	a.free[key] = free[:len(free)-1]
	return free[len(free)-1]
}

func (a *arenas) grow(key pool) int {
	d := a.plan.Devices[key.device]
	offset := d.ArenaBytes
	d.ArenaBytes += a.plan.ValueBytes(key.shape)
	return offset
}

// accesses are in an order that is true for each device.
func (s *Schedule) accesses() []access {
	var all []access
	for _, stage := range s.Stages {
		for _, c := range stage.Copies {
			all = append(all, access{reads: []Site{c.From}, write: c.To})
		}
		for _, segment := range stage.Segments {
			for _, n := range segment.Nodes {
				one := access{write: Site{n.Out, segment.Device}}
				for _, v := range n.In {
					one.reads = append(one.reads, Site{v, segment.Device})
				}
				all = append(all, one)
			}
		}
	}
	return all
}
