package plan

import (
	"slices"

	"thimble/internal/graph"
)

// Schedule is a graph, cut into stages that run one after another.
type Schedule struct {
	Stages []Stage
	Shapes []graph.Shape // by Value
	// Offsets says where each value lies in its device's arena.
	Offsets map[Site]int
	// The graph's ends. No other value shares their memory. One that the graph lacks has the Value None.
	Input, Hidden, Logits Site
}

// Site is a value on a device.
type Site struct {
	Value  graph.Value
	Device int
}

// Stage makes its copies, and then runs its segments at the same time, each on a device of its own.
type Stage struct {
	Copies   []Copy
	Segments []Segment
}

// Copy brings a value from one device to another.
type Copy struct{ From, To Site }

// Segment is a run of nodes on one device.
type Segment struct {
	Device int
	Nodes  []graph.Node
}

// schedule starts a new stage wherever a node reads what another device writes in the current one.
func schedule(g *graph.Graph, nodes []placed, shapes []graph.Shape) *Schedule {
	s := &Schedule{Stages: []Stage{{}}, Shapes: shapes, Offsets: map[Site]int{}}
	home, writtenIn := make([]int, len(shapes)), make([]int, len(shapes))
	present := map[Site]bool{}
	write := func(v graph.Value, device, stage int) {
		home[v], writtenIn[v], present[Site{v, device}] = device, stage, true
	}
	if reader := slices.IndexFunc(nodes, func(n placed) bool { return slices.Contains(n.In, g.Input) }); reader >= 0 {
		write(g.Input, nodes[reader].device, -1)
	}
	for _, n := range nodes {
		if slices.ContainsFunc(n.In, func(v graph.Value) bool { return home[v] != n.device && writtenIn[v] == len(s.Stages)-1 }) {
			s.Stages = append(s.Stages, Stage{})
		}
		stage := &s.Stages[len(s.Stages)-1]
		for _, v := range n.In {
			if to := (Site{v, n.device}); !present[to] {
				stage.Copies, present[to] = append(stage.Copies, Copy{From: Site{v, home[v]}, To: to}), true
			}
		}
		stage.add(n)
		if n.Out != graph.None {
			write(n.Out, n.device, len(s.Stages)-1)
		}
	}
	site := func(v graph.Value) Site {
		if v == graph.None {
			return Site{Value: v}
		}
		return Site{v, home[v]}
	}
	s.Input, s.Hidden, s.Logits = site(g.Input), site(g.Hidden), site(g.Logits)
	return s
}

func (s *Stage) add(n placed) {
	i := slices.IndexFunc(s.Segments, func(segment Segment) bool { return segment.Device == n.device })
	if i < 0 {
		i, s.Segments = len(s.Segments), append(s.Segments, Segment{Device: n.device})
	}
	s.Segments[i].Nodes = append(s.Segments[i].Nodes, n.Node)
}
