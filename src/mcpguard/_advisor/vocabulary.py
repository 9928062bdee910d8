"""The words that the advisor knows. Data only, and no product's tool names."""

from .categories import DESTRUCTIVE, EXECUTE, FINANCIAL, READ, WRITE


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# In each text, the verbs after the bar are nouns or adjectives too: `get_run` runs nothing.
_VERBS = {
    READ: """get list read fetch retrieve find show describe inspect lookup browse explain analyze
        analyse calculate compute compare detect discover enumerate summarize summarise suggest
        recommend verify validate identify explore examine obtain recall decode encode parse assess
        predict classify determine geocode greet whoami ls cat grep peek tell provide locate see
        diagnose translate visualize measure interpret collect gather is has whois think
        | search query view check count display return preview estimate diff extract scan monitor
        watch poll ping echo audit review forecast filter look download scrape quote tail blame
        research trace answer screenshot glob rank score aggregate match wait""",
    WRITE: """create add insert update upsert edit modify set put write save append prepend rename
        move send reply assign unassign attach detach upload publish unpublish submit invite enable
        disable configure register unregister subscribe unsubscribe approve reject unarchive unlink
        unpin unlock mute unmute follow unfollow unblock unban unstar untag generate make replace
        alter adjust resize reorder reschedule remember reopen activate deactivate turn toggle
        manage join leave accept decline dismiss acknowledge notify compose annotate customize
        connect disconnect authenticate authorize login logout signup initialize init finalize
        rotate renew extend increment decrement overwrite undo redo mkdir mv cp chmod chown ingest
        enroll allocate associate hide unhide deny retweet repost upvote react unreact respond
        provision enqueue compress encrypt decrypt embed organize persist revise amend unmerge
        mark expose transition customise reconnect unshare disassociate acquire adopt downgrade
        | post patch copy duplicate clone fork merge commit push pull stash stage rebase checkout
        comment tag label pin star like vote link share archive import export store record log
        schedule book draft forward change close complete resolve convert format sync backup restore
        snapshot lock block grant switch select sign upgrade refresh fix split sort index load draw
        transfer swap order place issue claim mint bridge confirm revert timeout kick flag track new
        crop trim group mount request capture release reserve paste expire supply""",
    EXECUTE: """execute exec eval evaluate invoke launch spawn start stop restart reboot shutdown
        shut suspend resume pause unpause hibernate wake deploy redeploy rerun retry compile install
        reinstall migrate click doubleclick tap swipe navigate goto hover scroll press drag dispatch
        reload interrupt abort halt promote interact emulate simulate automate orchestrate perform
        apply initiate begin continue delegate inject exploit fuzz crack actuate disarm takeoff
        sudo rebuild relaunch reindex redrive speak
        | run trigger build test call play type fill open scale boot control process train render
        debug step power rollout replay crawl benchmark broadcast drain cordon failover fire
        lint attack flash arm land fly dial""",
    DESTRUCTIVE: """delete del remove rm rmdir destroy drop purge erase wipe truncate terminate kill
        revoke cancel clear reset prune flush uninstall discard expunge forget evict rollback empty
        clean cleanup teardown deprovision decommission deregister nuke shred obliterate unset ban
        invalidate flushall flushdb expel eject scrub sweep vacuum retire
        dispose annihilate eliminate offboard unprovision abandon delist dequeue
        | trash void burn pop""",
    FINANCIAL: """pay repay withdraw buy sell unstake borrow lend donate disburse reimburse
        liquidate topup spend remit recharge restake undelegate cashout
        | refund deposit purchase charge payout trade stake bet wager tip fund
        invest redeem settle bid airdrop""",
}
VERBS = {verb: kind for kind, text in _VERBS.items() for verb in text.replace("|", "").split()}
ALSO_NOUNS = _set(" ".join(text.partition("|")[2] for text in _VERBS.values()))

_VALUES = _set("""time timezone timezones date dates timestamp unit units number numbers color
    colors coordinates temperature math uuid random hash""")
OBJECTS = {
    **dict.fromkeys(("convert", "format", "generate", "evaluate"), (READ, _VALUES)),
    **dict.fromkeys(("create", "new"), (EXECUTE, _set("pty terminal shell sandbox process"))),
    **dict.fromkeys(("send", "write"), (EXECUTE, _set("command keys input stdin contract"))),
    "snapshot": (READ, _set("browser page accessibility dom market")),
    "drop": (EXECUTE, _set("drag browser")),
    "resolve": (READ, _set("id name dns ens domain address handle")),
    "test": (READ, _set("connection connectivity regex")),
    "scan": (EXECUTE, _set("port ports network host hosts target nmap vulnerability active")),
}
"""For each verb, the class that it has instead when its object is one of these words."""

ARTICLES = _set("a an the all any your one every")

PHRASES = _set("""rollback shutdown teardown cleanup lookup topup signup login logout goto cashout
    checkout takeoff""")
"""Verbs that are also written as two words."""

LIGHT_VERBS = _set("""perform run execute make generate build call process send request open load
    convert export resolve evaluate render format select pull capture test apply simulate track""")
"""Descriptions use these of tools that only read: "Performs a search"."""

COMMANDS = _set("run post trigger call push schedule play")
"""Nouns too, but at the start of a name they are taken for verbs."""

VIEWS = _set("""status info information details detail history logs log stats statistics summary
    metrics list count quote preview estimate health version help docs documentation overview usage
    balance balances price prices results diff tree metadata analytics insights exists""")
"""A name that ends in one of these names what is shown, whatever stands before it."""

TOPICS = VIEWS | _set("""search report analysis schema weather news data top current latest recent
    available trending about guide reference profile rates time date me hello lookup screenshot
    catalog recommendations trends ranking rankings chart context capabilities examples""")
"""Signs of reading, for a tool that has no verb at all."""

RUNNERS = _set("""shell bash sh zsh powershell terminal ssh cmd command commands script repl python
    javascript js applescript sql kubectl cli sudo keyboard mouse""")
SHELLS = _set("shell bash sh zsh terminal ssh")
DATABASES = _set("sql db database mysql postgres postgresql pg sqlite mssql cypher graphql raw")
SCREENS = _set("browser playwright puppeteer selenium mouse keyboard")

PAYING_VERBS = _set("""create make send place submit execute process initiate issue capture confirm
    approve complete post open close start sign broadcast new finalize authorize add replace""")
PAYMENTS = _set("""payment payments refund charge payout withdrawal deposit trade swap purchase bet
    checkout funds money transfer liquidity donation wire""")
"""After a paying verb, these move money."""

DEALS = _set("order orders position positions transaction tx subscription invoice")
TRANSFERS = _set("transfer swap send bridge mint burn claim checkout order approve supply")
MONEY = _set("""money funds payment payments pay bank wallet crypto currency coin coins token tokens
    usd usdc usdt eth btc sol bitcoin sats erc20 nft stock stocks shares trading buy sell limit
    market dex chain onchain blockchain amount credits cart billing price asset assets futures
    leveraged lending broadcast gas wei solana ethereum lightning mpesa""")
"""A deal or a transfer counts as moving money only if one of these words is near it."""

# What follows is about the names of arguments.

CODE_ARGUMENTS = _set("command commands cmd script shell sql javascript js python_code argv")
SHELL_ARGUMENTS = _set("command commands cmd cmdline command_line shell shell_command argv")
QUERY_ARGUMENTS = _set("sql query statement")
MAYBE_CODE_ARGUMENTS = _set("code function expression source snippet query statement")
"""These hold code only on a tool that says it runs some."""

RUNNING_VERBS = _set("run execute exec eval evaluate")
ACTION_ARGUMENTS = _set("action operation op method command subcommand verb")

TOOL_ARGUMENTS = _set("tool tool_name tool_id tool_slug")
PASSED_ON = _set("""arguments args params parameters input inputs payload tool_arguments tool_args
    tool_params tool_input""")
"""Beside a tool's name, these hold what to call it with."""

ADDRESS_ARGUMENTS = _set("path url uri endpoint route api_path")
HTTP = _set("api http request endpoint post")
BESIDE_A_URL_PATH = _set("method domain")

ADDRESS_PARTS = _set("""node host cluster namespace project owner org organization repo repository
    bucket storage pool region zone workspace tenant snap snapshot""")
"""What servers commonly put between the slashes of a URL."""

NOT_IDS = _set("paid unpaid prepaid valid invalid grid hybrid android void avoid bid mid solid")

FILES = _set("path file filepath filename dir directory folder")
PLACES = FILES | _set("node host bucket")
ROLES = _set("source src target destination dest dst new old from to other")
"""Names that give an argument's role, and do not say whether it is a file, a node or an id."""

OUTPUTS = _set("output out save export")
MESSAGES = _set("mail email gmail mailbox message sms recipient send")
OPEN_OBJECTS = _set("config configuration settings options params spec properties")
