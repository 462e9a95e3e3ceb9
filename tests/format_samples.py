"""A small file in each tool's format, with the features that go beyond discrete CPTs."""

HUGIN = r"""net { HR_Desc = "A \"mixed\" " "one;\n100%"; }
discrete node size { states = ("" ""); subtype = interval; state_values = (-infinity 1.5 infinity); }
node ok { subtype = boolean; states = ("" ""); label = "OK?"; position = (10 0); }
node dose { subtype = number; states = ("" ""); state_values = (5 10); position = (10 90); }
continuous node x { }
continuous node y { }
potential (size) { data = (0.25 0.75); experience = 8; }
potential (ok | size dose) { % a comment ; }
  model_nodes = (); model_data = (if (size == 1, "a;b", dose <= 2));
  data = (((1 0) (0.9 0.1)) % )
          ((0.5 0.5) (0.2 0.8)));
  experience = ((1 2) (0 4));
}
potential (dose) { }
potential (x) { data = normal (-1, 4); experience = 3; }
potential (y | x ok) { data = (normal (x, 0) normal (1e-1 + -2*x - 0.5, 9)); }
"""

HUGIN_DYNAMIC = """class c { inputs = (); outputs = ();
node rain { states = ("yes" "no"); }
node wet { states = ("yes" "no"); }
node mud { states = ("yes" "no"); }
temporal before : rain { }
potential (before) { data = (1 0); }
potential (rain | before) { data = ((0.7 0.3) (0.2 0.8)); }
potential (wet | rain) { data = ((0.9 0.1) (0.1 0.9)); }
potential (mud | before) { data = ((0.6 0.4) (0 1)); }
}
"""

GENIE = r"""<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="n"><nodes>
<cpt id="a"><state id="x"/><state id="y"/><state id="z"/><probabilities>0.2 0.3 0.5</probabilities></cpt>
<deterministic id="b"><state id="t"/><state id="f"/><parents>a</parents>
  <resultingstates>t f f</resultingstates></deterministic>
<noisymax id="c"><state id="high"/><state id="low"/><state id="none"/><parents>a b</parents>
  <strengths>2 0 1 0 1</strengths>
  <parameters>0.5 0.25 0.25 0.1 0.2 0.7 0 0 1 0 0.5 0.5 0 0 1 0.1 0.1 0.8</parameters></noisymax>
<decision id="d"><state id="go"/><state id="stay"/><parents>c</parents></decision>
<utility id="u"><parents>d</parents><utilities>10 0</utilities></utility>
<utility id="v"><parents>b</parents><utilities>1 2</utilities></utility>
<mau id="m"><parents>u v</parents><weights>2 3</weights></mau>
<mau id="total"><parents>m v</parents><weights>0.5 1</weights></mau>
</nodes><extensions><genie version="1.0" name="n">
<submodel id="s"><name>S</name><submodel id="t">
<node id="c"><name>Sea</name><position>0 0 10 21</position><comment>one\ntwo &amp; three</comment></node>
</submodel></submodel></genie></extensions></smile>
"""

GENIE_DYNAMIC = """<smile><nodes>
<cpt id="place"><state id="n"/><state id="s"/><probabilities>0.5 0.5</probabilities></cpt>
<cpt id="start" dynamic="anchor"><state id="t"/><state id="f"/><probabilities>1 0</probabilities></cpt>
<cpt id="rain" dynamic="plate"><state id="t"/><state id="f"/><parents>start place</parents>
  <probabilities>0.7 0.3 0.1 0.9 0 1 0 1</probabilities></cpt>
<cpt id="flood" dynamic="plate"><state id="t"/><state id="f"/><probabilities>0 1</probabilities></cpt>
</nodes><dynamic numslices="10">
<cpt id="flood" order="2"><parents>rain</parents><probabilities>0.5 0.5 0 1</probabilities></cpt>
<cpt id="rain" order="1"><parents>rain</parents><probabilities>0.8 0.2 0.4 0.6 0.2 0.8 0 1</probabilities></cpt>
</dynamic></smile>
"""

NETICA = r"""// ~->[DNET-1]->~
bnet n { comment = "one \
    two\n\"three\"; // four";
define node Flag { kind = NATURE; discrete = TRUE; states = (on, off); };
visual V1 { nodefont = font {shape= "Arial"; size= 9;}; };
node age { discrete = FALSE; levels = (0, 18, INFINITY); parents = (); probs = (0.25, 0.75); numcases = 40; };
node a (Flag) { parents = (); title = "A"; visual V1 { center = (3, 4); link 1 { path = ((1, 2), (3, 4)); }; }; };
node b (Flag) { parents = (age, a); /* ; */ equation = "b (age, a) = __import__('os')";
    probs = // on off
        (((1, 0), (0.5, 0.5)),  // young ;
         ((@imposs, @imposs), (0.2, 0.8))); numcases = ((1, 2), (@imposs, 4)); };
node c (Flag) { chance = DETERMIN; parents = (a); functable = (off, #0); };
node cost { discrete = FALSE; chance = DETERMIN; levels = (9, 5, 0); parents = (a); functable = (1.5, 7); };
node year { discrete = TRUE; levels = (2020, 2030); parents = (a); functable = (2030, 2020); };
node grade { discrete = TRUE; numstates = 2; statetitles = ("A+", "B-"); parents = (); };
node NOTE1 { kind = CONSTANT; discrete = FALSE; parents = (); title = "A note"; };
node d { kind = DECISION; discrete = TRUE; states = (go, stay); parents = (b); functable = (go, @undef); };
node u { kind = UTILITY; discrete = FALSE; parents = (d, a); functable = ((1, 2), (3, -4)); };
};
"""

XMLBIF = """<?xml version="1.0"?>
<!DOCTYPE BIF SYSTEM "absent.dtd">
<BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE><NAME> a </NAME><OUTCOME>x</OUTCOME><OUTCOME><![CDATA[<y>]]></OUTCOME></VARIABLE>
<VARIABLE TYPE="decision"><NAME>d</NAME><OUTCOME>go</OUTCOME><OUTCOME>stay</OUTCOME></VARIABLE>
<VARIABLE TYPE="utility"><NAME>u</NAME><PROPERTY>The gain</PROPERTY></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.25 <!-- c --> 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>u</FOR><GIVEN>d</GIVEN><GIVEN>a</GIVEN><TABLE>1 2 3 4</TABLE></DEFINITION>
</NETWORK></BIF>
"""

UAI = """BAYES
3
2 2 2
3
3 2 0 1 # the child is last
1 0
1 2
8 1 0 0.9 0.1 0.5 0.5 2e-1 0.8
2 0.25 0.75
2 0.5 0.5
"""
