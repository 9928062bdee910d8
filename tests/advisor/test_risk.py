import pytest
from hypothesis import given
from hypothesis import strategies as st

from advisor.catalogs import choice, tool
from mcpguard._advisor import risk, vocabulary
from mcpguard._advisor.catalog import read_tools
from mcpguard._advisor.categories import rank
from mcpguard._advisor.english import words

# Model-labelled. Each line is a name and, after a bar, a description.
LABELLED = {
    "Read": """
        get_run
        listDeployments
        shop.payments.get
        workflow_run_get
        order-search
        build_status
        git_log
        is_port_open
        get_delete_protection | Get the delete protection setting
        run_list | List the runs of a workflow
        order_book | Get the order book for a market
        option_positions | Gets all open positions
        swap_quote | Get a quote for a token swap
        web_search | Performs a web search
        get_report | Generate a report of sales
        weather | Current weather for a city
        tallies | Latest scores of the league
        lookup | [Beta] This tool quickly finds a word
        read_query | Execute a SELECT query on the database
        query | Run a read-only SQL query
        analyze_query | Analyzes a SQL query
        convert_time | Convert time between timezones
        browser_snapshot | Capture the accessibility tree of the page
        list_trash | List the trash. Use empty_trash to permanently delete it.
        get_config | Get the settings. Non-destructive.
        list_pods | List all pods, running or stopped
    """,
    "Write": """
        get_or_create_user
        list_add_item
        mark_as_read
        post_status
        issue_update
        generate_terraform | Generate Terraform configuration for a VM
        create_snapshot | Create a snapshot of a VM
        create_payment_method | Attach a card to a customer
        transfer_issue | Transfer an issue to another repository
        git_checkout | Switches branches
        nameservers | Updates the nameservers of a domain
        notes | Get or update speaker notes
        inbox | A helper. Sends a digest.
    """,
    "Execute": """
        analyze_data | Analyze a file by executing Python code
        suspend_vm
        RunInstances
        run_search
        lambda.invoke
        mysql_query
        query
        shell
        browser_select_option
        send_keys
        vm_off | Gracefully shuts down a machine
        query_database | Execute any SQL statement
        get_test_results | Run the test suite and report results
        check_service | SSH into the host and run a health script
        scan | Scan a target for open ports
        inspect_page | Inspect a page with arbitrary JavaScript
    """,
    "Destructive": """
        read_once | Read a secret, which is then destroyed
        read_and_delete | Reads a message
        search_index_delete
        alter_table_drop_column
        files_emptyTrash
        roll_back_release
        delete_payment | Delete a payment
        pop | Remove and return the first item
        manage_users | List, create, update or delete users
        find_duplicates | Find duplicate files and delete them
        read_message | Read a message. Deletes it from the queue.
        close_account | Permanently close the account
        compact | Compact the store. This cannot be undone.
    """,
    "Financial": """
        get_article | Fetch a page, paying for it if asked
        renew_domain | Renew a domain. This charges your account.
        pay_invoice
        create_refund
        send_usdc
        transfer
        place_limit_order
        write_account_withdraw
        check_out | Complete the purchase of the items in the cart
        spread | Places a credit spread order to sell an option
        fetch_paid | Fetch a URL, and automatically pay for it
    """,
    "Unknown": """
        frobnicate
        获取
        zap_logs | Zaps old logs from disk
        port | Frob a port to get a URL. Returns the URL.
    """,
}
CASES = [
    (category, *map(str.strip, line.partition("|")[::2]))
    for category, text in LABELLED.items()
    for line in text.strip().splitlines()
]


def assess(*args, **kwargs):
    (found,) = risk.assess(read_tools([tool(*args, **kwargs)])).values()
    return found


@pytest.mark.parametrize(("category", "name", "description"), CASES)
def test_names_and_descriptions(category, name, description):
    assert assess(name, description).category == category


@pytest.mark.parametrize(
    ("description", "arguments", "category"),
    [
        ("", {"command": "string"}, "Execute"),
        ("", {"pythonCode": "string"}, "Execute"),
        ("", {"sql": "string"}, "Execute"),
        ("Read-only.", {"sql": "string"}, "Read"),
        ("Read-only.", {"command": "string"}, "Execute"),
        ("", {"script": "boolean"}, "Read"),
        ("", {"command": choice("list", "show")}, "Read"),
        ("", {"action": choice("list", "create")}, "Write"),
        ("", {"operation": {"oneOf": [{"const": "get"}, {"const": "deleteAll"}]}}, "Destructive"),
        ("", {"url": "string", "method": choice("GET", "HEAD")}, "Read"),
        ("", {"url": "string", "method": choice("GET", "POST")}, "Destructive"),
        ("Any API path", {"path": "string", "method": "string"}, "Destructive"),
        ("An image", {"path": "string", "method": "string"}, "Read"),
    ],
)
def test_the_schema_raises_a_class(description, arguments, category):
    assert assess("get_thing", description, **arguments).category == category


@pytest.mark.parametrize(
    ("name", "hints", "category"),
    [
        ("get_thing", {"readOnlyHint": False}, "Write"),
        ("get_thing", {"destructiveHint": True}, "Destructive"),
        ("get_thing", {"readOnlyHint": True, "destructiveHint": True}, "Read"),
        ("delete_thing", {"readOnlyHint": True, "destructiveHint": False}, "Destructive"),
        ("frobnicate", {"readOnlyHint": True}, "Unknown"),
        ("frobnicate", {"readOnlyHint": False}, "Unknown"),
    ],
)
def test_annotations_bear_on_the_risk_category(name, hints, category):
    assert assess(name, hints=hints).category == category


@pytest.mark.parametrize(
    ("arguments", "category"),
    [
        ({"filename": {"description": "File name to save the picture to"}}, "Write"),
        ({"file": {"description": "Save results to a file"}}, "Write"),
        ({"outputPath": "string"}, "Write"),
        ({"filename": {"description": "The saved file to look at"}}, "Read"),
        ({"output_format": "string"}, "Read"),
        ({"tool_name": "string", "arguments": "object"}, "Destructive"),
    ],
)
def test_files_to_write_and_tools_to_run(arguments, category):
    assert assess("get_thing", hints={"readOnlyHint": True}, **arguments).category == category


def test_a_hint_on_nearly_every_tool_that_writes_says_only_that():
    def categories(*others):
        names = ["get_a", "set_a", "click_a", "delete_a", "frob"]
        marked = [tool(name, hints={"destructiveHint": True}) for name in names]
        found = risk.assess(read_tools([*marked, *others]))
        return [assessment.category for assessment in found.values()][: len(names)]

    readers = [tool(f"get_{n}", hints={"readOnlyHint": True}) for n in range(9)]
    assert categories(*readers) == ["Write", "Write", "Execute", "Destructive", "Unknown"]
    assert categories(tool("add_a"), tool("add_b")) == ["Destructive"] * 5


@given(
    st.sampled_from(CASES),
    st.dictionaries(st.sampled_from(["readOnlyHint", "destructiveHint"]), st.booleans()),
)
def test_annotations_never_lower_a_class(case, hints):
    category, name, description = case
    assert rank(assess(name, description, hints=hints).category) >= rank(category)


@given(st.text(), st.text())
def test_any_text_gets_a_class_with_printable_evidence(name, description):
    evidence = assess(name, description).evidence
    assert evidence and all(text.isprintable() for text in evidence)


def test_the_evidence_is_that_for_the_class_given():
    found = assess("get_and_delete", "Delete an item. Irreversible.", command="string")
    assert found == ("Destructive", "critical", ["name: delete", 'description: "irreversible"'])


def test_a_name_is_split_into_words():
    assert words("s3.listURLs-byHTTPCode") == ["s3", "list", "urls", "by", "http", "code"]


def test_no_verb_has_two_classes():
    listed = " ".join(vocabulary._VERBS.values()).replace("|", "").split()
    assert sorted(listed) == sorted(vocabulary.VERBS)
    assert vocabulary.OBJECTS.keys() | vocabulary.COMMANDS <= vocabulary.VERBS.keys()


def holding(**members):
    return {"type": "object", "properties": members}


def said(text):
    return {"type": "string", "description": text}


@pytest.mark.parametrize(
    ("description", "request_schema", "expected"),
    [
        ("Query folders. Supported operations: Help, Create, Delete, Get.", {}, "Destructive"),
        ("Query folders. The actions are list or `delete`.", {}, "Destructive"),
        ("Actions:\n- list: Shows all. Quick.\n- delete_all: Frees room.", {}, "Destructive"),
        ("Query folders. Operations (get | rename)", {}, "Write"),
        ("", holding(operation=choice("List", "Delete")), "Destructive"),
        ("", holding(Operation=said("What to do. One of: List, Get, DeleteMany")), "Destructive"),
        ("", holding(operation=said("The operation to perform: Get or Update")), "Write"),
        ("", {"items": holding(a=holding(actionType={"const": "purge"}))}, "Destructive"),
        ("", holding(operations={"type": "array", "items": choice("get", "drop")}), "Destructive"),
        ("", holding(op={"anyOf": [choice("delete"), {"type": "string"}]}), "Destructive"),
        ("", holding(child={"$ref": "#/properties/request"}, op=choice("get", "set")), "Write"),
        ("", holding(operation=choice("List", "Get"), state=choice("open", "delete")), "Read"),
        ("Query folders. Operations: list, get. To delete one, use another tool.", {}, "Read"),
    ],
)
def test_a_tool_with_choices_has_the_class_of_the_riskiest(description, request_schema, expected):
    tools = read_tools([tool("query_folder_operations", description, request=request_schema)])
    assert risk.assess(tools)[tools[0]].category == expected
