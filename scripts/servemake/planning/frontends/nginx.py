"""Plans the proxy that spreads requests over several frontends."""

from servemake.planning import symbols
from servemake.planning.context import PlanContext
from servemake.planning.placement.ranks import PUBLIC_PORT
from servemake.planning.plan import Listener, Process

CONFIG_NAME = "nginx.conf"
OPEN_FILES = 1_048_576

_CONFIG = """\
daemon off;
worker_processes auto;
user root;  # under a remapped root no other user exists; ignored for anyone else
pid nginx.pid;
error_log stderr warn;
{file_limit}
events {{
    worker_connections 65535;
}}

http {{
    access_log off;
{temp_paths}
    client_max_body_size 45m;
    client_body_buffer_size 1m;
    keepalive_timeout {keepalive};
    keepalive_requests 1000000;
{session}
    upstream frontends {{
{servers}
        keepalive 512;
        keepalive_timeout {keepalive};
    }}

    server {{
        listen {listen} backlog=65535;

        location / {{
            proxy_pass http://frontends;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_request_buffering off;
            proxy_read_timeout 24h;
            proxy_send_timeout 24h;
        }}
    }}
}}
"""

_SESSION = """
    map $http_{header} $session {{
        "" $request_id;
        default $http_{header};
    }}
"""


def nginx_process(context: PlanContext) -> Process:
    node = context.placement.head
    return Process(
        name=f"nginx-node{node}",
        kind="proxy",
        role="nginx",
        node_index=node,
        argv=("nginx", "-c", f"{symbols.LOG_DIR}/{CONFIG_NAME}", "-p", symbols.SCRATCH_DIR),
        image=context.image(context.spec.frontend.nginx_container),
        ports=(PUBLIC_PORT,),
        preamble=f"ulimit -n {OPEN_FILES}" if _raises_limit(context) else "",
    )


def nginx_config(context: PlanContext, frontends: tuple[Listener, ...]) -> str:
    frontend = context.spec.frontend
    # A frontend that is still starting must not be shunned once it is up.
    servers = [
        f"server {symbols.address(at.node_index)}:{at.port} max_fails=0;" for at in frontends
    ]
    session = ""
    if frontend.nginx_session_affinity:
        servers.insert(0, "hash $session consistent;")
        header = frontend.nginx_session_affinity_header.lower().replace("-", "_")
        session = _SESSION.format(header=header)
    buffers = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    return _CONFIG.format(
        file_limit=f"worker_rlimit_nofile {OPEN_FILES};\n" if _raises_limit(context) else "",
        temp_paths="\n".join(f"    {name}_temp_path temp;" for name in buffers),
        keepalive=frontend.nginx_keepalive_timeout,
        session=session,
        servers="\n".join(f"        {line}" for line in servers),
        listen=f"{symbols.ANY_ADDRESS}:{PUBLIC_PORT}",
    )


def _raises_limit(context: PlanContext) -> bool:
    wish = context.spec.frontend.nginx_raise_ulimit
    return context.site.nginx_raise_ulimit if wish is None else wish
