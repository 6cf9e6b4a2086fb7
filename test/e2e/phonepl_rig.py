"""What the tests of Phonepl share."""

from pcaps import payloads, write_pcap
from support import run_config


def program(body, members="", start=""):
    return f"""class Test {{
        Test(NetStream in > handle, NetStream out) {{ {start} }}
        {members}
        void handle(Packet p) {{ {body} }}
    }}"""


def run_ports(pe, inputs, outputs, engine, held=0, **settings):
    """Feeds the named inputs. Returns what left each named output, and the statistics."""
    ports = {f"from_{name}": {"read": write_pcap(f"from_{name}.pcap", packets)}
             for name, packets in inputs.items()}
    ports |= {f"to_{name}": {"write": f"to_{name}.pcap"} for name in outputs}
    links = [f"from_{name} -> pe.{name}" for name in inputs]
    links += [f"pe.{name} -> to_{name}" for name in outputs]
    stats = run_config({"ports": ports, "pes": {"pe": pe}, "links": links, **settings},
                       "--engine", engine, held=held)
    return [payloads(f"to_{name}.pcap") for name in outputs], stats
